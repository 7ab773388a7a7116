// Attention while decoding: a block of threads for each query.

#ifndef SAMESUM_OPS_ATTENTION_CACHED_CUH_
#define SAMESUM_OPS_ATTENTION_CACHED_CUH_

#include <cmath>
#include <cstdint>

#include "ops/attention/kernels.h"

namespace samesum::ops {

static_assert(kGpuThreads == kChainLength && Heads::kMostSize <= kGpuThreads);

// The threads take a key each, and then a column of the values each.
__device__ __forceinline__ void OnGpu(const CachedAttention& in) {
  __shared__ float weights[kGpuThreads];
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / in.group;
  const int64_t member = cuda::BlockInGrid() % in.group;
  const Query query = in.QueryAt(task, member);
  const int thread = cuda::ThreadInBlock();
  TreeSum<PartialSoftmax> tree;
  for (int64_t first = 0; first < query.keys.end; first += kGpuThreads) {
    const Range block{Max(first, query.keys.begin), Min(first + kGpuThreads, query.keys.end)};
    if (block.size() <= 0) {
      tree.Push({PartialSoftmax::kNoKeys, 0, 0});
      continue;
    }
    constexpr float kLowest = -portable::numeric_limits<float>::infinity();
    const float score = thread < block.size() ? query.Score(block.begin + thread) : kLowest;
    // Its barriers also see that the last block's weights have been read.
    const float maximum = std::ceil(
        cuda::AcrossBlock(Max(kLowest, score), [](float a, float b) { return Max(a, b); }));
    weights[thread] = Exp2(score - maximum);
    __syncthreads();
    PartialSoftmax own{maximum, 0, 0};
    for (int i = 0; thread < query.size && i < block.size(); ++i) {
      own.weights += weights[i];
      own.values = std::fma(weights[i], query.v[(block.begin + i) * query.value_stride + thread],
                            own.values);
    }
    own.values += 0.0F;
    tree.Push(own);
  }
  const PartialSoftmax all = tree.Root();
  if (thread < query.size) in.LineOf(in.y, task, member)[thread] = all.values / all.weights;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_CACHED_CUH_
