#include "formats/tensor.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/half.h"

namespace samesum {
namespace {

// Any byte but 0 is true.
struct BoolByte {
  uint8_t byte;
  explicit operator float() const { return byte != 0 ? 1 : 0; }
};

// Calls `visit` with a value of the element type.
template <typename Visit>
auto VisitType(v1::DType dtype, Visit visit) {
  switch (dtype) {
    case v1::F64:
      return visit(double{});
    case v1::F16:
      return visit(Float16{});
    case v1::BF16:
      return visit(BFloat16{});
    case v1::I8:
      return visit(int8_t{});
    case v1::I16:
      return visit(int16_t{});
    case v1::I32:
      return visit(int32_t{});
    case v1::I64:
      return visit(int64_t{});
    case v1::U8:
      return visit(uint8_t{});
    case v1::U16:
      return visit(uint16_t{});
    case v1::U32:
      return visit(uint32_t{});
    case v1::U64:
      return visit(uint64_t{});
    case v1::BOOL:
      return visit(BoolByte{});
    default:
      return visit(float{});
  }
}

}  // namespace

int ItemSize(v1::DType dtype) {
  return VisitType(dtype, [](auto item) { return static_cast<int>(sizeof item); });
}

absl::StatusOr<DataType> ReducibleType(v1::DType dtype) {
  // In the order of DataType.
  constexpr v1::DType kTypes[] = {v1::F32, v1::F64, v1::F16, v1::BF16, v1::I8,
                                  v1::U8,  v1::I32, v1::I64, v1::BOOL};
  const auto* const found = std::ranges::find(kTypes, dtype);
  if (found != std::end(kTypes)) return static_cast<DataType>(found - kTypes);
  return Invalid("%s cannot be reduced; F32, F64, F16, BF16, I8, U8, I32, I64 and BOOL can",
                 v1::DType_Name(dtype));
}

absl::StatusOr<int64_t> ByteSize(v1::DType dtype, const Shape& shape) {
  if (!v1::DType_IsValid(dtype)) return Invalid("element type %d is unknown", dtype);
  if (shape.size() > kMaxRank) {
    return Invalid("the shape has %d axes; the limit is %d", shape.size(), kMaxRank);
  }
  // Empty axes count as 1 here, so that no part of the shape can overflow later.
  constexpr int64_t kLargest = int64_t{1} << 60;
  int64_t bound = ItemSize(dtype);
  for (const int64_t size : shape) {
    if (size < 0) return Invalid("the shape %s has a negative size", ShapeText(shape));
    if (size > kLargest / bound) return Invalid("the shape %s is too large", ShapeText(shape));
    bound *= std::max<int64_t>(size, 1);
  }
  return ElementCount(shape) * ItemSize(dtype);
}

Tensor Tensor::FromFloats(Shape shape, std::vector<float> values) {
  SAMESUM_CHECK(ElementCount(shape) == std::ssize(values));
  return {v1::F32, std::move(shape), Bytes::Own(std::move(values))};
}

void Tensor::ReadFloats(int64_t first, std::span<float> out) const {
  if (dtype == v1::F32) {
    std::copy_n(bytes.data() + first * sizeof(float), out.size_bytes(),
                reinterpret_cast<char*>(out.data()));
    return;
  }
  VisitType(dtype, [&](auto item) {
    const char* from = bytes.data() + first * sizeof item;
    for (float& value : out) {
      std::memcpy(&item, from, sizeof item);
      from += sizeof item;
      value = static_cast<float>(item);
    }
  });
}

Tensor Tensor::Rows(Range rows) const {
  const int64_t row_bytes = bytes.size() / shape[0];
  Tensor part{dtype, shape, bytes.Slice(rows.begin * row_bytes, rows.size() * row_bytes)};
  part.shape[0] = rows.size();
  return part;
}

std::vector<float> Tensor::ToFloats() const {
  std::vector<float> values(size());
  ReadFloats(0, values);
  return values;
}

absl::StatusOr<Tensor> FindTensor(const Tensors& tensors, const std::string& name) {
  if (const auto found = tensors.find(name); found != tensors.end()) return found->second;
  std::string present;
  int listed = 0;
  for (const auto& [other, tensor] : tensors) {
    if (++listed <= 8) present += (listed == 1 ? "; there are " : ", ") + Quoted(other);
  }
  return Invalid("there is no tensor %s%s%s", Quoted(name), present, listed > 8 ? " and more" : "");
}

}  // namespace samesum
