#include "eager/tensor.h"

#include <algorithm>
#include <cstdint>
#include <functional>

namespace samesum::eager {

int64_t Walk::StrideOf(size_t tensor, int64_t axis) const {
  const Tensor& one = *tensors_[tensor];
  const int64_t own = axis - (std::ssize(shape_) - std::ssize(one.shape));
  return own < 0 || one.shape[own] == 1 ? 0 : one.strides[own];
}

absl::Status Walk::Append(std::span<const int64_t> axes) {
  const int64_t before = axes_.count;
  const auto add_axis = [&] {
    if (axes_.count == ops::kMostAxes)
      return Invalid("more than %d of its axes lie apart in memory; make its tensors contiguous",
                     ops::kMostAxes);
    axes_.sizes[axes_.count++] = 1;
    return absl::OkStatus();
  };
  for (const int64_t axis : axes) {
    if (shape_[axis] == 1) continue;
    bool merges = axes_.count > before;
    for (size_t i = 0; merges && i < tensors_.size(); ++i)
      merges = strides_[i][axes_.count - 1] == shape_[axis] * StrideOf(i, axis);
    if (!merges) RETURN_IF_ERROR(add_axis());
    axes_.sizes[axes_.count - 1] *= shape_[axis];
    for (size_t i = 0; i < tensors_.size(); ++i) strides_[i][axes_.count - 1] = StrideOf(i, axis);
  }
  return axes_.count == before ? add_axis() : absl::OkStatus();
}

Sizes Walk::AxesInMemoryOrder(size_t tensor, std::span<const int64_t> apart) const {
  Sizes axes;
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    if (std::ranges::count(apart, axis) == 0) axes.push_back(axis);
  }
  std::ranges::sort(axes, std::greater(), [&](int64_t axis) { return StrideOf(tensor, axis); });
  return axes;
}

}  // namespace samesum::eager
