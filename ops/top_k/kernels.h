#ifndef SAMESUM_OPS_TOP_K_KERNELS_H_
#define SAMESUM_OPS_TOP_K_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"

namespace samesum::ops {

// In each line of `n`: `values` where `x` has one of its `k` highest in rank, and +0 elsewhere.
struct KeepTopK {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  int64_t k;
  const float* x;
  const float* values;
  float* y;  // May be `values`, unless that is `x`.
};
SAMESUM_BLOCK_KERNEL(KeepTopK)
SAMESUM_VECTORISED(KeepTopK)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOP_K_KERNELS_H_
