#include "ops/windows.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "base/status.h"

namespace samesum::ops {

absl::StatusOr<Window> SlideOver(const Request& request, const char* setting, int spare) {
  const std::string& path = request.path;
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  for (const char* const name : {setting, "stride"}) {
    const Shape pair = request.settings.List(name);
    if (pair.size() == 2 && pair[0] >= 1 && pair[1] >= 1) continue;
    return Invalid("%s.%s: must be [height, width], each at least 1, not %s", path, name,
                   ShapeText(pair));
  }
  const Shape& image = input.shape;
  if (image.size() != 3) {
    return Invalid("%s: needs an input of [height, width, channels], not %s", path,
                   ShapeText(image));
  }
  const Shape size = request.settings.List(setting);
  const Shape strides = request.settings.List("stride");
  const Shape pad = request.settings.List("pad");
  const bool same = request.settings.Text("padding") == "same";
  if (!pad.empty() && (same || (pad.size() != 2 && pad.size() != 4))) {
    return Invalid("%s.pad: must be [height, width] or [top, bottom, left, right], without `same`",
                   path);
  }
  std::array<Axis, 2> axes;
  for (int i = 0; i < 2; ++i) {
    const int64_t stride = strides[i];
    int64_t before = pad.empty() ? 0 : pad[pad.size() == 2 ? i : 2 * i];
    int64_t after = pad.size() == 4 ? pad[2 * i + 1] : before;
    if (std::min(before, after) < 0 || std::max(before, after) > size[i] - spare) {
      return Invalid("%s.pad: along the %s it must be from 0 to %d", path,
                     i == 0 ? "height" : "width", size[i] - spare);
    }
    if (same) {
      const int64_t total =
          std::max<int64_t>((CeilDiv(image[i], stride) - 1) * stride + size[i] - image[i], 0);
      before = total / 2;
      after = total - before;
    }
    if (size[i] > before + image[i] + after) {
      return Invalid("%s.%s: [%d, %d] does not fit in the input, which is %s", path, setting,
                     size[0], size[1], ShapeText(image));
    }
    axes[i] = {image[i], (before + image[i] + after - size[i]) / stride + 1, size[i], stride,
               before};
  }
  return Window{axes[0], axes[1], image[2], image[2]};
}

}  // namespace samesum::ops
