#ifndef SAMESUM_OPS_ATTENTION_KERNEL_CUH_
#define SAMESUM_OPS_ATTENTION_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/attention/kernels.h"

namespace samesum::ops {

static_assert(kGpuThreads == kChainLength && Heads::kMostSize <= kGpuThreads);

// The chain over `lines` of `size` at `positions`, for this thread's column. `weights` start at
// position `first`.
__device__ __forceinline__ float ChainOfLines(int64_t size, const float* lines, int64_t stride,
                                              Range positions, const float* weights,
                                              int64_t first) {
  float sum = 0;
  for (int64_t at = positions.begin; cuda::ThreadInBlock() < size && at < positions.end; ++at)
    sum = std::fma(weights[at - first], lines[at * stride + cuda::ThreadInBlock()], sum);
  return sum + 0.0F;
}

// The block's threads take a key each, and then a column of the values each.
template <typename Dropout>
__device__ __forceinline__ PartialSoftmax AttendInBlock(const Query& query, Dropout dropout,
                                                        float* y) {
  __shared__ float plain[kGpuThreads];
  __shared__ float dropped[kGpuThreads];
  TreeSum<PartialSoftmax> tree;
  for (int64_t first = query.origin; first < query.keys.end; first += kGpuThreads) {
    const Range block{Max(first, query.keys.begin), Min(first + kGpuThreads, query.keys.end)};
    if (block.size() <= 0) {
      tree.Push({PartialSoftmax::kNoKeys, 0, 0});
      continue;
    }
    const int64_t key = block.begin + cuda::ThreadInBlock();
    constexpr float kLowest = -portable::numeric_limits<float>::infinity();
    const float score = key < block.end ? query.Score(key) : kLowest;
    // Its barriers also see that the last block's weights have been read.
    const float maximum = std::ceil(
        cuda::AcrossBlock(Max(kLowest, score), [](float a, float b) { return Max(a, b); }));
    if (key < block.end) {
      plain[cuda::ThreadInBlock()] = Exp2(score - maximum);
      dropped[cuda::ThreadInBlock()] = dropout(plain[cuda::ThreadInBlock()], key);
    }
    __syncthreads();
    float weights = 0;
    for (int i = 0; cuda::ThreadInBlock() < query.size && i < block.size(); ++i)
      weights += plain[i];
    tree.Push({maximum, weights,
               ChainOfLines(query.size, query.v, query.value_stride, block, dropped, block.begin)});
  }
  const PartialSoftmax all = tree.leaves() > 0 ? tree.Root() : PartialSoftmax{0, 1, 0};
  if (cuda::ThreadInBlock() < query.size) y[cuda::ThreadInBlock()] = all.values / all.weights;
  return all;
}

// A block for each query, here and in the next.
__device__ __forceinline__ void OnGpu(const Attention& in) {
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / in.length;
  const int64_t query = cuda::BlockInGrid() % in.length;
  const PartialSoftmax all = AttendInBlock(
      in.QueryAt(task, query),
      [&](float p, int64_t key) { return in.Dropped(p, task, query, key); },
      in.LineOf(in.y, task, query));
  if (cuda::ThreadInBlock() == 0) in.SavedOf(task, query) = {all.maximum, 1 / all.weights};
}

__device__ __forceinline__ void OnGpu(const CachedAttention& in) {
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / in.group;
  const int64_t member = cuda::BlockInGrid() % in.group;
  AttendInBlock(
      in.QueryAt(task, member), [](float p, int64_t) { return p; }, in.LineOf(in.y, task, member));
}

// One head's part of the gradients at a position, for this thread's column: as a query, or as a
// key.
__device__ __forceinline__ AttentionGradient::Pair SumPairs(const AttentionGradient& in,
                                                            int64_t task, int64_t at, bool as_key) {
  __shared__ float probabilities[kGpuThreads];
  __shared__ float slopes[kGpuThreads];
  const Range seen = as_key ? in.QueriesOf(task, at) : in.KeysOf(task, at);
  const float* const lines = as_key ? in.LineOf(in.q, task, 0) : in.SharedLineOf(in.k, task, 0);
  const int64_t stride = as_key ? in.q.position_stride : in.k.position_stride;
  TreeSum<float> of_slopes;
  TreeSum<float> of_probabilities;
  for (int64_t first = in.TextOf(task, at).begin; first < seen.end; first += kGpuThreads) {
    const Range block{Max(first, seen.begin), Min(first + kGpuThreads, seen.end)};
    if (const int64_t other = first + cuda::ThreadInBlock();
        other >= block.begin && other < block.end) {
      const AttentionGradient::Pair pair =
          in.PairOf(task, as_key ? other : at, as_key ? at : other);
      probabilities[cuda::ThreadInBlock()] = pair.probability;
      slopes[cuda::ThreadInBlock()] = pair.slope;
    }
    __syncthreads();
    of_slopes.Push(ChainOfLines(in.size, lines, stride, block, slopes, first));
    if (as_key) {
      of_probabilities.Push(ChainOfLines(in.size, in.LineOf(in.dy, task, 0), in.dy.position_stride,
                                         block, probabilities, first));
    }
    __syncthreads();
  }
  return {of_probabilities.Total() + 0.0F, of_slopes.Total() + 0.0F};
}

// Two blocks for each position: one for its gradient as a query, and one for those as a key. Of the
// latter, that of a group's first head does the whole group.
__device__ __forceinline__ void OnGpu(const AttentionGradient& in) {
  const bool as_key = cuda::BlockInGrid() % 2 == 1;
  const int64_t task = in.tasks.begin + cuda::BlockInGrid() / 2 / in.length;
  const int64_t at = cuda::BlockInGrid() / 2 % in.length;
  if (as_key && task % in.group > 0) return;
  AttentionGradient::Pair sums{0, 0};
  for (int64_t member = 0; member < (as_key ? in.group : 1); ++member) {
    const AttentionGradient::Pair own = SumPairs(in, task + member, at, as_key);
    sums = {sums.probability + own.probability, sums.slope + own.slope};
  }
  if (cuda::ThreadInBlock() >= in.size) return;
  float* const line = as_key ? in.SharedLineOf(in.dk, task, at) : in.LineOf(in.dq, task, at);
  line[cuda::ThreadInBlock()] = sums.slope;
  if (as_key) in.SharedLineOf(in.dv, task, at)[cuda::ThreadInBlock()] = sums.probability;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_KERNEL_CUH_
