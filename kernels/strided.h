#ifndef SAMESUM_KERNELS_STRIDED_H_
#define SAMESUM_KERNELS_STRIDED_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

// Every tensor has three axes. A row's channels are its last axis, and its positions are all the
// others together. Channels lie side by side, and the other two axes have strides.
template <typename T>
struct Strided {
  SAMESUM_PORTABLE T* Line(int64_t row, int64_t position) const {
    return data + row * row_stride + position * position_stride;
  }

  T* data;
  int64_t row_stride;
  int64_t position_stride;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_STRIDED_H_
