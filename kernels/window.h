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
  SAMESUM_PORTABLE constexpr int64_t OutputAt(int64_t i, int64_t k) const {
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

  // Where the channels under `tap` of an output pixel start among the inputs, or -1 for padding.
  // Pixels are numbered through all rows.
  SAMESUM_PORTABLE constexpr int64_t InputOffset(int64_t out_pixel, int64_t tap) const {
    const int64_t row = out_pixel / out_pixels();
    const int64_t ih = h.InputAt(out_pixel / w.out % h.out, tap / w.size);
    const int64_t iw = w.InputAt(out_pixel % w.out, tap % w.size);
    return ih < 0 || iw < 0 ? -1 : ((row * h.in + ih) * w.in + iw) * in_channels;
  }

  // Where the channels of the output whose `tap` reads an input pixel start, or -1.
  SAMESUM_PORTABLE constexpr int64_t OutputOffset(int64_t in_pixel, int64_t tap) const {
    const int64_t row = in_pixel / (h.in * w.in);
    const int64_t oh = h.OutputAt(in_pixel / w.in % h.in, tap / w.size);
    const int64_t ow = w.OutputAt(in_pixel % w.in, tap % w.size);
    return oh < 0 || ow < 0 ? -1 : ((row * h.out + oh) * w.out + ow) * out_channels;
  }
};

// What the products of a dense layer or a convolution are prepared for.
struct LinearLayer {
  Window window;
  // The weights are [kh, kw, in, out], or only in a dense layer, if this is set, [out, in].
  bool transposed = false;
  // Whether that product will be asked for.
  bool input_gradient = true;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_WINDOW_H_
