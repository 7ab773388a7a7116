// A convolution whose channels fall into groups that do not mix. Weights are [kh, kw, inputs of a
// group, out]. Each group has the bits of a `conv2d` of its own.

#ifndef SAMESUM_OPS_GROUPED_CONV_KERNELS_H_
#define SAMESUM_OPS_GROUPED_CONV_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"
#include "kernels/window.h"

namespace samesum::ops {

struct GroupedWindow : Window {
  SAMESUM_PORTABLE int64_t group_inputs() const { return in_channels / groups; }
  SAMESUM_PORTABLE int64_t group_outputs() const { return out_channels / groups; }

  int64_t groups;
};

// A tap on padding keeps its place in a chain, and adds nothing.
SAMESUM_PORTABLE void AddTap(DotSum& sum, bool present, const float* a, int64_t at_a,
                             const float* b, int64_t at_b) {
  sum.Add(present ? a[at_a] : 0, present ? b[at_b] : 0);
}

// The outputs of some pixels, which are numbered through all rows.
struct GroupedOutputs {
  SAMESUM_PORTABLE int64_t items() const { return pixels.size() * window.out_channels; }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t pixel = pixels.begin + item / window.out_channels;
    const int64_t out = item % window.out_channels;
    const int64_t ins = window.group_inputs();
    const int64_t first = out / window.group_outputs() * ins;
    DotSum sum;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t at = window.InputOffset(pixel, tap);
      for (int64_t in = 0; in < ins; ++in)
        AddTap(sum, at >= 0, x, at + first + in, weights,
               (tap * ins + in) * window.out_channels + out);
    }
    const float dot = sum.Finish();
    y[pixel * window.out_channels + out] = bias != nullptr ? dot + bias[out] : dot;
  }

  GroupedWindow window;
  Range pixels;
  const float* x;
  const float* weights;
  const float* bias;  // May be null.
  float* y;
};
SAMESUM_ITEM_KERNEL(GroupedOutputs)
SAMESUM_VECTORISED(GroupedOutputs)

// The gradients of some input pixels.
struct GroupedInputGradients {
  SAMESUM_PORTABLE int64_t items() const { return pixels.size() * window.in_channels; }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t pixel = pixels.begin + item / window.in_channels;
    const int64_t in = item % window.in_channels;
    const int64_t ins = window.group_inputs();
    const int64_t first = in / ins * window.group_outputs();
    DotSum sum;
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t at = window.OutputOffset(pixel, tap);
      for (int64_t out = first; out < first + window.group_outputs(); ++out)
        AddTap(sum, at >= 0, dy, at + out, weights,
               (tap * ins + in % ins) * window.out_channels + out);
    }
    dx[pixel * window.in_channels + in] = sum.Finish();
  }

  GroupedWindow window;
  Range pixels;
  const float* dy;
  const float* weights;
  float* dx;
};
SAMESUM_ITEM_KERNEL(GroupedInputGradients)
SAMESUM_VECTORISED(GroupedInputGradients)

// The tree over the grains of each one's gradient, for some `lines` of `out` weights.
struct GroupedWeightGradients {
  SAMESUM_PORTABLE int64_t grains() const { return CeilDiv(rows, grain); }
  SAMESUM_PORTABLE Range PixelsOf(int64_t index) const {
    return {index * grain * window.out_pixels(),
            Min((index + 1) * grain, rows) * window.out_pixels()};
  }

  SAMESUM_PORTABLE int64_t items() const { return lines.size() * window.out_channels; }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = lines.begin + item / window.out_channels;
    const int64_t out = item % window.out_channels;
    const int64_t ins = window.group_inputs();
    const int64_t in = out / window.group_outputs() * ins + line % ins;
    TreeSum<float> tree;
    for (int64_t index = 0; index < grains(); ++index) {
      DotSum sum;
      for (int64_t pixel = PixelsOf(index).begin; pixel < PixelsOf(index).end; ++pixel) {
        const int64_t at = window.InputOffset(pixel, line / ins);
        AddTap(sum, at >= 0, x, at + in, dy, pixel * window.out_channels + out);
      }
      tree.Push(sum.Finish());
    }
    dw[line * window.out_channels + out] = tree.Root();
  }

  GroupedWindow window;
  Range lines;
  int64_t rows;
  int64_t grain;
  const float* x;
  const float* dy;
  float* dw;
};
SAMESUM_ITEM_KERNEL(GroupedWeightGradients)
SAMESUM_VECTORISED(GroupedWeightGradients)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_GROUPED_CONV_KERNELS_H_
