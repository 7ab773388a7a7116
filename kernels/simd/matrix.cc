#include "kernels/simd/matrix.h"

#include <algorithm>

#include "kernels/tree.h"

namespace samesum::simd {

void Grid::WriteOffsets(Range indices, int64_t* offsets) const {
  if (indices.empty()) return;
  int64_t inner = indices.begin;
  int64_t middle = 0;
  int64_t outer = 0;
  if (inner >= counts[2]) {  // Small products would spend a tenth of their time dividing.
    inner = indices.begin % counts[2];
    middle = indices.begin / counts[2] % counts[1];
    outer = indices.begin / counts[2] / counts[1];
  }
  for (int64_t left = indices.size(); left > 0; inner = 0) {
    const int64_t run = std::min(left, counts[2] - inner);
    const int64_t stride = strides[2];
    int64_t offset = outer * strides[0] + middle * strides[1] + inner * stride;
    for (int64_t i = 0; i < run; ++i, offset += stride) *offsets++ = offset;
    left -= run;
    if (++middle == counts[1]) {
      middle = 0;
      ++outer;
    }
  }
}

void AppendDot(int64_t terms, int merges, std::vector<Chain>& chains) {
  const int64_t count = CeilDiv(terms, kChainLength);
  for (int64_t i = 0; i < count; ++i) {
    chains.push_back({static_cast<int32_t>(std::min(kChainLength, terms - i * kChainLength)),
                      MergesAfter(i, count)});
  }
  chains.back().merges += merges;
}

int StackDepth(std::span<const Chain> chains) {
  int depth = 0;
  int deepest = 0;
  for (const Chain& chain : chains) deepest = std::max(deepest, depth += 1 - chain.merges);
  return deepest;
}

}  // namespace samesum::simd
