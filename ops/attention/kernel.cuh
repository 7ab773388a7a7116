#ifndef SAMESUM_OPS_ATTENTION_KERNEL_CUH_
#define SAMESUM_OPS_ATTENTION_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/attention/kernels.h"

namespace samesum::ops {

static_assert(kGpuThreads == kChainLength && Heads::kMostSize <= kGpuThreads);

// The chain over the lines of `tensor` at `positions`, for this thread's column. `weights` start at
// position `first`.
__device__ __forceinline__ float ChainOfLines(const Heads& in, const Strided<const float>& tensor,
                                              int64_t task, Range positions, const float* weights,
                                              int64_t first) {
  const int64_t d = Min<int64_t>(cuda::ThreadInBlock(), in.size - 1);
  float sum = 0;
  for (int64_t at = positions.begin; cuda::ThreadInBlock() < in.size && at < positions.end; ++at) {
    sum = std::fma(weights[at - first], in.LineOf(tensor, task, at)[d], sum);
  }
  return sum + 0.0F;
}

// A block for each query. Its threads take a key each, and then a column of the values each.
__device__ __forceinline__ void OnGpu(const Attention& in) {
  __shared__ float plain[kGpuThreads];
  __shared__ float dropped[kGpuThreads];
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / in.length;
  const int64_t query = cuda::BlockInGrid() % in.length;
  const Range keys = in.KeysOf(task, query);
  TreeSum<PartialSoftmax> tree;
  for (int64_t first = keys.begin; first < keys.end; first += kGpuThreads) {
    const Range block{first, Min(first + kGpuThreads, keys.end)};
    const int64_t key = first + cuda::ThreadInBlock();
    constexpr float kLowest = -portable::numeric_limits<float>::infinity();
    const float score = key < block.end ? in.Score(task, query, key) : kLowest;
    // Its barriers also see that the last block's weights have been read.
    const float maximum = std::ceil(
        cuda::AcrossBlock(Max(kLowest, score), [](float a, float b) { return Max(a, b); }));
    if (key < block.end) {
      plain[cuda::ThreadInBlock()] = Exp2(score - maximum);
      dropped[cuda::ThreadInBlock()] = in.Dropped(plain[cuda::ThreadInBlock()], task, query, key);
    }
    __syncthreads();
    float weights = 0;
    for (int i = 0; cuda::ThreadInBlock() < in.size && i < block.size(); ++i) weights += plain[i];
    tree.Push({maximum, weights, ChainOfLines(in, in.v, task, block, dropped, first)});
  }
  if (cuda::ThreadInBlock() >= in.size) return;
  const PartialSoftmax all = tree.leaves() > 0 ? tree.Root() : PartialSoftmax{0, 1, 0};
  in.LineOf(in.y, task, query)[cuda::ThreadInBlock()] = all.values / all.weights;
  if (cuda::ThreadInBlock() == 0) in.SavedOf(task, query) = {all.maximum, 1 / all.weights};
}

// Two blocks for each position: one for its gradient as a query, and one for those as a key.
__device__ __forceinline__ void OnGpu(const AttentionGradient& in) {
  __shared__ float probabilities[kGpuThreads];
  __shared__ float slopes[kGpuThreads];
  const bool as_key = cuda::BlockInGrid() % 2 == 1;
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / 2 / in.length;
  const int64_t at = cuda::BlockInGrid() / 2 % in.length;
  const Range text = in.TextOf(task, at);
  const Range seen = as_key ? Range{in.causal ? at : text.begin, text.end} : in.KeysOf(task, at);
  TreeSum<float> of_slopes;
  TreeSum<float> of_probabilities;
  for (int64_t first = text.begin; first < seen.end; first += kGpuThreads) {
    const Range block{Max(first, seen.begin), Min(first + kGpuThreads, seen.end)};
    if (const int64_t other = first + cuda::ThreadInBlock();
        other >= block.begin && other < block.end) {
      const AttentionGradient::Pair pair =
          in.PairOf(task, as_key ? other : at, as_key ? at : other);
      probabilities[cuda::ThreadInBlock()] = pair.probability;
      slopes[cuda::ThreadInBlock()] = pair.slope;
    }
    __syncthreads();
    of_slopes.Push(ChainOfLines(in, as_key ? in.q : in.k, task, block, slopes, first));
    if (as_key) of_probabilities.Push(ChainOfLines(in, in.dy, task, block, probabilities, first));
    __syncthreads();
  }
  if (cuda::ThreadInBlock() >= in.size) return;
  in.LineOf(as_key ? in.dk : in.dq, task, at)[cuda::ThreadInBlock()] = of_slopes.Total() + 0.0F;
  if (as_key) in.LineOf(in.dv, task, at)[cuda::ThreadInBlock()] = of_probabilities.Total() + 0.0F;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_KERNEL_CUH_
