// The fast kernels multiply a term that adds nothing as a zero. That is right, unless the other
// factor is not finite, and then the sum is a NaN. So a thread that is about to write a NaN
// computes it again, and leaves those terms out.

#ifndef SAMESUM_KERNELS_CUDA_MEND_CUH_
#define SAMESUM_KERNELS_CUDA_MEND_CUH_

#include <cmath>

#include "kernels/cuda/patches.cuh"

namespace samesum::cuda {

__device__ __forceinline__ float SumWithoutGaps(const Contraction& in, int piece, int row,
                                                int column) {
  const bool transposed = in.product == Product::kWeightGradient;
  TreeSum<float> tree;
  SAMESUM_NO_UNROLL
  for (int leaf = 0; leaf < in.result.chains.LeavesIn(piece); ++leaf) {
    const Chains::Span chain = in.result.chains.Of(piece, leaf);
    float sum = 0;
    SAMESUM_NO_UNROLL
    for (int term = chain.begin; term < chain.end; ++term) {
      const Pixel pixel = PixelAt(in.a, in.a.pixels.Split(transposed ? term : row), true);
      const Tap tap = TapAt(in.a, transposed ? row : term);
      if (!IsInside(in.a, pixel, tap)) continue;
      sum = std::fma(pixel.place[tap.offset], *PlaceInB(in, term, column), sum);
      if (std::isnan(sum)) return sum;  // This one is real.
    }
    tree.Push(sum);
  }
  return tree.Root();
}

// For a piece's sums in the quad from `column` on.
__device__ __forceinline__ void Mend(const Contraction& in, int piece, int row, int column,
                                     Quad& sums) {
  if (in.gaps == 0 || !std::isnan((sums[0] + sums[1]) + (sums[2] + sums[3]))) return;
  // The quad turns once around, since an index that varies would take it out of the registers.
  SAMESUM_NO_UNROLL
  for (int at = column; at < column + kQuad; ++at) {
    const bool suspect = at < in.result.columns && std::isnan(sums[0]);
    sums = {{sums[1], sums[2], sums[3], suspect ? SumWithoutGaps(in, piece, row, at) : sums[0]}};
  }
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_MEND_CUH_
