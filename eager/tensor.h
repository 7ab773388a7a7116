#ifndef SAMESUM_EAGER_TENSOR_H_
#define SAMESUM_EAGER_TENSOR_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/status.h"
#include "ops/strided_arrays.h"

namespace samesum::eager {

using Sizes = std::vector<int64_t>;

// A caller's array, in the memory of the device that it is given to.
struct Tensor {
  float* floats() const { return static_cast<float*>(data); }

  void* data = nullptr;
  ops::Format format = ops::Format::kFloat32;
  Sizes shape;
  Sizes strides;  // In elements.
};

// The axes along which a kernel walks some tensors together, all broadcast to one shape.
class Walk {
 public:
  // Both must outlive this.
  Walk(const Sizes& shape, std::vector<const Tensor*> tensors)
      : shape_(shape), tensors_(std::move(tensors)) {}

  // Appends these axes of the shape, of which it merges those that it can. It appends at least one.
  absl::Status Append(std::span<const int64_t> axes);

  const ops::Axes& axes() const { return axes_; }
  ops::StridedArray ArrayOf(size_t tensor) const {
    return {tensors_[tensor]->data, tensors_[tensor]->format, strides_[tensor]};
  }

  // All but those in `apart`, in the order in which `tensor` lies in memory.
  Sizes AxesInMemoryOrder(size_t tensor, std::span<const int64_t> apart = {}) const;

 private:
  int64_t StrideOf(size_t tensor, int64_t axis) const;

  const Sizes& shape_;
  const std::vector<const Tensor*> tensors_;
  std::vector<ops::Place> strides_{tensors_.size()};
  ops::Axes axes_{};
};

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_TENSOR_H_
