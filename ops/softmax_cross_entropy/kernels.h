#ifndef SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNELS_H_
#define SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNELS_H_

#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/launch.h"

namespace samesum::ops {

// Each row's loss and its derivative, for rows of `n` outputs. A label is a whole number below `n`.
struct SoftmaxLoss {
  int64_t blocks() const { return rows; }

  int64_t rows;
  int64_t n;
  const float* x;
  const float* labels;
  float* losses;
  float* dx;
};
SAMESUM_BLOCK_KERNEL(SoftmaxLoss)
SAMESUM_VECTORISED(SoftmaxLoss)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNELS_H_
