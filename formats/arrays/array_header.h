#ifndef SAMESUM_FORMATS_ARRAYS_ARRAY_HEADER_H_
#define SAMESUM_FORMATS_ARRAYS_ARRAY_HEADER_H_

#include <cstdint>

#include "formats/tensor.h"

namespace samesum {

// What the start of a file says about the array that fills the rest of it.
struct ArrayHeader {
  v1::DType dtype = v1::F32;
  Shape shape;
  bool big_endian = false;
  bool fortran_order = false;
  int64_t size = 0;  // Of the header itself, in bytes.
};

// No header that we read is longer.
inline constexpr int64_t kMaxArrayHeader = 1 << 16;

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_ARRAY_HEADER_H_
