#ifndef SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_
#define SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_

#include <cstdint>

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

// What follows from each token's loss. See Call for the two arrays that may be null.
struct FinishTokenLosses {
  SAMESUM_PORTABLE static float LogProbability(float loss) { return 0 - loss; }

  SAMESUM_PORTABLE int64_t items() const { return lines.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t line = lines.begin + item;
    if (log_probs != nullptr) log_probs[line] = LogProbability(losses[line]);
    if (weights != nullptr) losses[line] *= weights[line];
  }

  Range lines;
  const float* weights;
  float* losses;
  float* log_probs;
};
SAMESUM_ITEM_KERNEL(FinishTokenLosses)

struct WeighLines {
  SAMESUM_PORTABLE int64_t items() const { return lines * n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const { x[i] *= weights[i / n]; }

  int64_t lines;
  int64_t n;
  const float* weights;
  float* x;
};
SAMESUM_ITEM_KERNEL(WeighLines)
SAMESUM_VECTORISED(WeighLines)

// The terms of a softmax at another temperature, for sampling.
struct TemperedWeights {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    weights[i] = Exp2((x[i] - largest) * factor);
  }

  int64_t n;
  const float* x;
  float largest;
  float factor;
  float* weights;
};
SAMESUM_ITEM_KERNEL(TemperedWeights)
SAMESUM_VECTORISED(TemperedWeights)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNELS_H_
