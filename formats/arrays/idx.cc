#include "formats/arrays/idx.h"

#include <optional>

namespace samesum {
namespace {

std::optional<v1::DType> IdxType(char code) {
  switch (code) {
    case 0x08:
      return v1::U8;
    case 0x09:
      return v1::I8;
    case 0x0B:
      return v1::I16;
    case 0x0C:
      return v1::I32;
    case 0x0D:
      return v1::F32;
    case 0x0E:
      return v1::F64;
    default:
      return std::nullopt;
  }
}

}  // namespace

bool IsIdx(std::string_view bytes) {
  return bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0 && IdxType(bytes[2]).has_value();
}

absl::StatusOr<ArrayHeader> ParseIdxHeader(std::string_view bytes) {
  const int rank = static_cast<uint8_t>(bytes[3]);
  ArrayHeader header{.dtype = *IdxType(bytes[2]), .big_endian = true, .size = 4 + 4 * rank};
  if (std::ssize(bytes) < header.size) return Invalid("the IDX header is cut short");
  for (int axis = 0; axis < rank; ++axis) {
    int64_t size = 0;
    for (const char byte : bytes.substr(4 + 4 * axis, 4)) {
      size = size << 8 | static_cast<uint8_t>(byte);
    }
    header.shape.push_back(size);
  }
  return header;
}

}  // namespace samesum
