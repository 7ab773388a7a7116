#include "kernels/reference/pool.h"

#include "kernels/reference/sums.h"

namespace samesum::reference {

void AvgPool(const Window& window, int64_t rows, const float* x, float* y) {
  const Axis& h = window.h;
  const Axis& w = window.w;
  const int64_t channels = window.in_channels;
  const auto size = static_cast<float>(window.taps());
  for (int64_t row = 0; row < rows; ++row, x += window.in_size()) {
    for (int64_t pixel = 0; pixel < window.out_pixels(); ++pixel) {
      for (int64_t c = 0; c < channels; ++c) {
        const float total = Dot(window.taps(), [&](int64_t tap) {
          const int64_t ih = h.InputAt(pixel / w.out, tap / w.size);
          const int64_t iw = w.InputAt(pixel % w.out, tap % w.size);
          return Term{x[(ih * w.in + iw) * channels + c], 1};
        });
        *y++ = total / size;
      }
    }
  }
}

void AvgPoolGradient(const Window& window, int64_t rows, const float* dy, float* dx) {
  const Axis& h = window.h;
  const Axis& w = window.w;
  const int64_t channels = window.in_channels;
  const auto size = static_cast<float>(window.taps());
  for (int64_t row = 0; row < rows; ++row, dy += window.out_size()) {
    for (int64_t pixel = 0; pixel < h.in * w.in; ++pixel) {
      for (int64_t c = 0; c < channels; ++c) {
        *dx++ = Dot(window.taps(), [&](int64_t tap) {
          const int64_t oh = h.OutputAt(pixel / w.in, tap / w.size);
          const int64_t ow = w.OutputAt(pixel % w.in, tap % w.size);
          return oh < 0 || ow < 0 ? Term{} : Term{dy[(oh * w.out + ow) * channels + c] / size, 1};
        });
      }
    }
  }
}

}  // namespace samesum::reference
