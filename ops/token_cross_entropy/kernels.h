#ifndef SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_
#define SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_

#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/exp2.h"
#include "kernels/launch.h"
#include "ops/tokens.h"

namespace samesum::ops {

// Each token's loss and its derivative, for lines of `n` logits. Both are +0 where the target is
// kNotCounted, whatever the logits hold.
struct TokenLoss {
  int64_t blocks() const { return lines; }

  SAMESUM_PORTABLE static float Weight(float logit, float largest) {
    return Exp2((logit - largest) * kLog2OfE);
  }

  int64_t lines;
  int64_t n;
  const float* x;
  const int32_t* targets;
  float* losses;
  float* dx;  // May be `x`.
};
SAMESUM_BLOCK_KERNEL(TokenLoss)
SAMESUM_VECTORISED(TokenLoss)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_
