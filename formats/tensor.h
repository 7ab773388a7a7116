#ifndef SAMESUM_FORMATS_TENSOR_H_
#define SAMESUM_FORMATS_TENSOR_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "base/shape.h"
#include "base/status.h"
#include "formats/bytes.h"
#include "samesum/types.h"
#include "samesum/v1/tensor.pb.h"

namespace samesum {

inline constexpr int kMaxRank = 32;

int ItemSize(v1::DType dtype);

// Refuses a type that no collective reduces.
absl::StatusOr<DataType> ReducibleType(v1::DType dtype);

// Refuses unknown types, negative sizes and overflow, so it is safe on a header from anywhere.
absl::StatusOr<int64_t> ByteSize(v1::DType dtype, const Shape& shape);

// An immutable array, little-endian and in C order. Its bytes may have any alignment.
struct Tensor {
  v1::DType dtype = v1::F32;
  Shape shape;
  Bytes bytes;

  static Tensor FromFloats(Shape shape, std::vector<float> values);

  int64_t size() const { return ElementCount(shape); }

  // A view of part of the first axis.
  Tensor Rows(Range rows) const;

  // Elements from `first` on, each rounded once to binary32.
  void ReadFloats(int64_t first, std::span<float> out) const;
  std::vector<float> ToFloats() const;
};

using Tensors = std::map<std::string, Tensor>;

absl::StatusOr<Tensor> FindTensor(const Tensors& tensors, const std::string& name);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TENSOR_H_
