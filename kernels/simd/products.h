// The products of a linear layer, in the forms that the special cases take them.

#ifndef SAMESUM_KERNELS_SIMD_PRODUCTS_H_
#define SAMESUM_KERNELS_SIMD_PRODUCTS_H_

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/simd/matrix.h"
#include "kernels/tree.h"
#include "kernels/window.h"

namespace samesum::simd {

// One axis of an image, with the zeros needed before and after it.
struct PaddedAxis {
  static PaddedAxis OfInput(const Axis& axis) {
    const int64_t reach = (axis.out - 1) * axis.stride + axis.size - axis.pad;
    return {axis.in, std::max<int64_t>(axis.pad, 0), std::max<int64_t>(reach - axis.in, 0)};
  }

  int64_t padded() const { return before + size + after; }

  int64_t size;
  int64_t before;
  int64_t after;
};

// Whether each pixel is one output's only input.
inline bool IsDense(const Window& window) {
  const auto plain = [](const Axis& a) {
    return a.size == 1 && a.stride == 1 && a.pad == 0 && a.in == a.out;
  };
  return plain(window.h) && plain(window.w);
}

// The forward pass. Without a stride the input gradient is one too: that of the output gradients,
// with the pixels of both arrays counted from the last. Its padding may then be negative.
struct Correlation {
  static Correlation Forward(const Window& window, int64_t rows, const float* x, const float* bias,
                             float* y) {
    return {window, rows, x, window.in_channels, y, window.out_channels, bias};
  }

  static Correlation Backward(const Window& window, int64_t rows, const float* dy, float* dx) {
    const auto back = [](const Axis& a) {
      return Axis{a.out, a.in, a.size, 1, a.in - a.out + a.pad};
    };
    return {{back(window.h), back(window.w), window.out_channels, window.in_channels},
            rows,
            dy + rows * window.out_size() - window.out_channels,
            -window.out_channels,
            dx + rows * window.in_size() - window.in_channels,
            -window.in_channels,
            nullptr};
  }

  const float* InputLine(int64_t row, int64_t y) const {
    return in + (row * window.h.in + y) * window.w.in * in_step;
  }

  Window window;
  int64_t rows;
  const float* in;  // The first pixel,
  int64_t in_step;  // and the way to the next.
  float* out;
  int64_t out_step;
  const float* bias;
};

// The grains' tree continues the chains' trees. `dot` ends in + (+0), which only sets the sign of a
// zero, so doing that once at the very end gives the same bits. Valid until this thread's next
// call.
inline std::span<const Chain> ChainsOfGrains(const Window& window, int64_t rows, int64_t grain) {
  thread_local std::vector<Chain> chains;
  chains.clear();
  const int64_t grains = CeilDiv(rows, grain);
  for (int64_t i = 0; i < grains; ++i) {
    AppendDot(std::min(grain, rows - i * grain) * window.out_pixels(), MergesAfter(i, grains),
              chains);
  }
  return chains;
}

// The rows of a weight gradient that belong to some input channels.
struct WeightGradient {
  int64_t pixels() const { return rows * window.out_pixels(); }

  Window window;
  int64_t rows;
  int64_t grain;
  const float* x;
  const float* dy;
  std::span<const Chain> chains;  // Over all pixels.
  Range channels;
  float* dw;  // The whole array.
};

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_PRODUCTS_H_
