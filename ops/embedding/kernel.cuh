#ifndef SAMESUM_OPS_EMBEDDING_KERNEL_CUH_
#define SAMESUM_OPS_EMBEDDING_KERNEL_CUH_

#include <cstdint>

#include "ops/embedding/kernels.h"

namespace samesum::ops {

// A block for each line. The first line with an id adds up all that have it, so no two blocks write
// one place.
__device__ __forceinline__ void OnGpu(const LookupGradient& in) {
  const int64_t first = cuda::BlockInGrid();
  const int32_t id = in.ids[first];
  if (id < in.wanted.begin || id >= in.wanted.end) return;
  // The first line from `begin` up to `end` that has the id, or `end`. All threads look together.
  const auto find = [&](int64_t begin, int64_t end) {
    int64_t found = end;
    for (int64_t line = begin + cuda::ThreadInBlock(); line < end && found == end;
         line += kGpuThreads) {
      if (in.ids[line] == id) found = line;
    }
    return cuda::AcrossBlock(found, [](int64_t a, int64_t b) { return Min(a, b); });
  };
  if (find(0, first) < first) return;

  for (int64_t band = 0; band < in.width; band += kGpuThreads) {
    const int64_t i = Min(band + cuda::ThreadInBlock(), in.width - 1);
    SparseTree tree;
    float stack[SparseTree::kMostSums];
    int top = -1;
    for (int64_t line = first, grain = -1; line < in.lines; line = find(line + 1, in.lines)) {
      if (line / in.grain_lines != grain) {
        grain = line / in.grain_lines;
        for (int merges = tree.MergesBefore(grain); merges > 0; --merges, --top)
          stack[top - 1] += stack[top];
        stack[++top] = 0;
      }
      stack[top] += in.dy[line * in.width + i];
    }
    for (; top > 0; --top) stack[top - 1] += stack[top];
    if (band + cuda::ThreadInBlock() < in.width) in.table[id * in.width + i] = stack[0];
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_EMBEDDING_KERNEL_CUH_
