// The kernels of `normalize`. The products are the device's own.

#ifndef SAMESUM_OPS_DENSE_KERNELS_H_
#define SAMESUM_OPS_DENSE_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"

namespace samesum::ops {

// Divides each line of `n` by its norm, and writes that too.
struct Normalize {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  const float* x;
  float* unit;  // May be `x`.
  float* norms;
};
SAMESUM_BLOCK_KERNEL(Normalize)
SAMESUM_VECTORISED(Normalize)

// Turns the gradient of `unit` into that of `x`: only the part across the vector is left.
struct NormalizeGradient {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  const float* unit;
  const float* norms;
  float* gradient;
};
SAMESUM_BLOCK_KERNEL(NormalizeGradient)
SAMESUM_VECTORISED(NormalizeGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_DENSE_KERNELS_H_
