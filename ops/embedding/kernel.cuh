#ifndef SAMESUM_OPS_EMBEDDING_KERNEL_CUH_
#define SAMESUM_OPS_EMBEDDING_KERNEL_CUH_

#include <cstdint>

#include "ops/embedding/kernels.h"

namespace samesum::ops {

// A block for each line. The first line with an id adds up all that have it, so no two blocks write
// one place.
__device__ __forceinline__ void OnGpu(const LookupGradient& in) {
  // The block looks at so many ids at a time, and notes in one bit each whether it is the same.
  constexpr int kBits = 32;
  constexpr int kAtOnce = kBits * kGpuThreads;
  __shared__ uint32_t same[kGpuThreads];
  const int64_t first = cuda::BlockInGrid();
  const int32_t id = in.ids[first];
  if (id < in.wanted.begin || id >= in.wanted.end) return;
  int earlier = 0;
  cuda::ForMyElements(first, [&](int64_t line) { earlier |= in.ids[line] == id ? 1 : 0; });
  if (cuda::AcrossBlock(earlier, [](int a, int b) { return a | b; }) != 0) return;

  for (int64_t band = 0; band < in.width; band += cuda::kBlockElements) {
    const int64_t column = band + cuda::kQuad * cuda::ThreadInBlock();
    SparseTree tree;
    cuda::Quad stack[SparseTree::kMostSums];
    int top = -1;
    int64_t grain_end = 0;
    for (int64_t begin = first; begin < in.lines; begin += kAtOnce) {
      const int64_t own = begin + kBits * cuda::ThreadInBlock();
      uint32_t bits = 0;
      for (int bit = 0; bit < kBits && own + bit < in.lines; ++bit)
        bits |= (in.ids[own + bit] == id ? 1U : 0U) << bit;
      __syncthreads();
      same[cuda::ThreadInBlock()] = bits;
      __syncthreads();
      const auto words = static_cast<int>(CeilDiv(Min(in.lines - begin, int64_t{kAtOnce}), kBits));
      for (int word = 0; word < words && column < in.width; ++word) {
        for (bits = same[word]; bits != 0; bits &= bits - 1) {
          const int64_t line = begin + kBits * word + CountOnes(~bits & (bits - 1));
          if (line >= grain_end) {
            const int64_t grain = line / in.grain_lines;
            grain_end = (grain + 1) * in.grain_lines;
            for (int merges = tree.MergesBefore(grain); merges > 0; --merges, --top)
              stack[top - 1] = stack[top - 1] + stack[top];
            stack[++top] = {};
          }
          stack[top] = stack[top] + cuda::Load(in.dy + line * in.width + column, in.width - column);
        }
      }
    }
    for (; top > 0; --top) stack[top - 1] = stack[top - 1] + stack[top];
    if (column < in.width)
      cuda::Store(stack[0], in.table + id * in.width + column, in.width - column);
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_EMBEDDING_KERNEL_CUH_
