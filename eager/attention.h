// The attention of ops/attention, where each row is one text.

#ifndef SAMESUM_EAGER_ATTENTION_H_
#define SAMESUM_EAGER_ATTENTION_H_

#include <cstdint>

#include "eager/executor.h"
#include "eager/tensor.h"

namespace samesum::eager {

// Tensors are [rows, positions, heads, channels] in binary32, with no gap within a position. Keys
// and values may have fewer heads.
struct AttentionCall {
  Tensor q, k, v, y;
  float* saved = nullptr;  // Three floats for each query and head.
  bool causal = false;
  double scale = 1;
  double dropout = 0;
  uint64_t key = 0;  // Of the dropout.
};

absl::Status Attend(Executor& executor, const AttentionCall& call);
absl::Status AttentionGradients(Executor& executor, const AttentionCall& call, const Tensor& dy,
                                const Tensor& dq, const Tensor& dk, const Tensor& dv);

}  // namespace samesum::eager

#endif  // SAMESUM_EAGER_ATTENTION_H_
