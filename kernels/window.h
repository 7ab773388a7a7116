#ifndef SAMESUM_KERNELS_WINDOW_H_
#define SAMESUM_KERNELS_WINDOW_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

// How a window slides along one axis. Output `o` reads the inputs o * stride - pad + k, for k from
// 0 to `size`. Those outside the input are padding.
struct Axis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t pad = 0;

  // The input under tap `k` of output `o`, or -1 for padding.
  SAMESUM_PORTABLE constexpr int64_t InputAt(int64_t o, int64_t k) const {
    const int64_t i = o * stride - pad + k;
    return i >= 0 && i < in ? i : -1;
  }

  // The output whose tap `k` reads input `i`, or -1 if there is none.
  constexpr int64_t OutputAt(int64_t i, int64_t k) const {
    const int64_t scaled = i + pad - k;
    return scaled >= 0 && scaled % stride == 0 && scaled / stride < out ? scaled / stride : -1;
  }
};

// A convolution or a pool over images of [height, width, channels]. A dense layer is the window of
// one tap, with its leading axes as the height.
struct Window {
  Axis h;
  Axis w;
  int64_t in_channels = 1;
  int64_t out_channels = 1;

  SAMESUM_PORTABLE constexpr int64_t taps() const { return h.size * w.size; }
  SAMESUM_PORTABLE constexpr int64_t in_size() const { return h.in * w.in * in_channels; }
  SAMESUM_PORTABLE constexpr int64_t out_pixels() const { return h.out * w.out; }
  SAMESUM_PORTABLE constexpr int64_t out_size() const { return out_pixels() * out_channels; }
  constexpr int64_t weight_size() const { return taps() * in_channels * out_channels; }
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_WINDOW_H_
