// What convolutions and pools have in common.

#ifndef SAMESUM_OPS_WINDOWS_H_
#define SAMESUM_OPS_WINDOWS_H_

#include <cstdint>

#include "kernels/window.h"
#include "ops/request.h"

namespace samesum::ops {

// A window of the size that `setting` names, over the request's image, with the channels unchanged.
// It reads `stride`, `padding` and `pad`, which may be up to `spare` less than the window.
absl::StatusOr<Window> SlideOver(const Request& request, const char* setting, int spare);

// The shape of what comes out of a window.
inline TensorType ImageOf(const Window& window) {
  return {{window.h.out, window.w.out, window.out_channels}};
}

// Of the pools' known answers.
inline constexpr Window kTrialPool{{7, 3, 3, 2}, {6, 5, 2, 1}, 19, 19};

// Calls `use(tap, offset)` for each input pixel under output pixel `pixel`, counted over all rows.
template <typename Use>
void ForEachTap(const Window& window, int64_t pixel, Use use) {
  const int64_t row = pixel / window.out_pixels();
  const int64_t oh = pixel % window.out_pixels() / window.w.out;
  const int64_t ow = pixel % window.w.out;
  for (int64_t kh = 0; kh < window.h.size; ++kh) {
    for (int64_t kw = 0; kw < window.w.size; ++kw) {
      const int64_t ih = window.h.InputAt(oh, kh);
      const int64_t iw = window.w.InputAt(ow, kw);
      if (ih < 0 || iw < 0) continue;
      use(kh * window.w.size + kw,
          ((row * window.h.in + ih) * window.w.in + iw) * window.in_channels);
    }
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_WINDOWS_H_
