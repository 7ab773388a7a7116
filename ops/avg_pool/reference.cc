#include <cstdint>

#include "kernels/reference/sums.h"
#include "ops/avg_pool/kernels.h"

namespace samesum::ops {

void Reference(const AvgPool& in) {
  const Axis& h = in.window.h;
  const Axis& w = in.window.w;
  const int64_t channels = in.window.in_channels;
  for (int64_t i = 0; i < in.rows * in.window.out_size(); ++i) {
    const float* const x = in.x + i / in.window.out_size() * in.window.in_size() + i % channels;
    const int64_t pixel = i % in.window.out_size() / channels;
    const float total = reference::Dot(in.window.taps(), [&](int64_t tap) {
      const int64_t ih = h.InputAt(pixel / w.out, tap / w.size);
      const int64_t iw = w.InputAt(pixel % w.out, tap % w.size);
      const float value = x[(ih * w.in + iw) * channels];
      return reference::Term{in.relu && value <= 0 ? 0 : value, 1};
    });
    in.y[i] = total / static_cast<float>(in.window.taps());
  }
}

void Reference(const AvgPoolGradient& in) {
  const Axis& h = in.window.h;
  const Axis& w = in.window.w;
  const int64_t channels = in.window.in_channels;
  const auto size = static_cast<float>(in.window.taps());
  for (int64_t i = 0; i < in.rows * in.window.in_size(); ++i) {
    const float* const dy = in.dy + i / in.window.in_size() * in.window.out_size() + i % channels;
    const int64_t pixel = i % in.window.in_size() / channels;
    const float total = reference::Dot(in.window.taps(), [&](int64_t tap) {
      const int64_t oh = h.OutputAt(pixel / w.in, tap / w.size);
      const int64_t ow = w.OutputAt(pixel % w.in, tap % w.size);
      return oh < 0 || ow < 0 ? reference::Term{}
                              : reference::Term{dy[(oh * w.out + ow) * channels] / size, 1};
    });
    in.dx[i] = in.before_relu != nullptr && in.before_relu[i] <= 0 ? 0 : total;
  }
}

}  // namespace samesum::ops
