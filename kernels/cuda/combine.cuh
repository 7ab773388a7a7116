// The sums of a product that are not in its tiles.

#ifndef SAMESUM_KERNELS_CUDA_COMBINE_CUH_
#define SAMESUM_KERNELS_CUDA_COMBINE_CUH_

#include "kernels/cuda/results.cuh"

namespace samesum::cuda {

// A thread for each column of each piece.
SAMESUM_KERNEL(ColumnTotals) {
  const Result& result = in.result;
  const auto piece = static_cast<int>(ThreadInGrid() / result.columns);
  const auto column = static_cast<int>(ThreadInGrid() % result.columns);
  if (piece >= result.chains.pieces) return;
  TreeSum<float> tree;
  for (int leaf = 0; leaf < result.chains.LeavesIn(piece); ++leaf) {
    const Chains::Span chain = result.chains.Of(piece, leaf);
    float sum = 0;
    for (int term = chain.begin; term < chain.end; ++term)
      sum += in.b[int64_t{term} * result.columns + column];
    tree.Push(sum);
  }
  WriteTotal(result, piece, column, tree.Root());
}

// The tree over the pieces. A thread takes a quad, and eight of its pieces at a time. Only where
// there are many pieces and few quads do several threads share one, each with a subtree.
SAMESUM_KERNEL(Combine) {
  constexpr Quad kNothing{{-0.0F, -0.0F, -0.0F, -0.0F}};
  __shared__ Quad subtrees[kThreads];
  const int abreast = kThreads / in.ways;
  const int way = ThreadInBlock() / abreast;
  const int64_t quad = BlockInGrid() * abreast + (ThreadInBlock() - way * abreast);
  const bool present = quad < in.piece_quads();
  int share = kCombinedAtOnce;
  while (share * in.ways < in.chains.pieces) share *= 2;

  const Quad* const partials = reinterpret_cast<const Quad*>(in.partials) + quad;
  const int end = present ? Min((way + 1) * share, in.chains.pieces) : 0;
  TreeSum<Quad> tree;
  Quad sums = kNothing;
  SAMESUM_NO_UNROLL
  for (int first = way * share; first < end; first += kCombinedAtOnce) {
    Quad p[kCombinedAtOnce];
    SAMESUM_UNROLL
    for (int i = 0; i < kCombinedAtOnce; ++i) {
      p[i] = kNothing;
      if (first + i < end) p[i] = partials[(first + i) * in.piece_quads()];
    }
    static_assert(kCombinedAtOnce == 8);
    sums = ((p[0] + p[1]) + (p[2] + p[3])) + ((p[4] + p[5]) + (p[6] + p[7]));
    if (share > kCombinedAtOnce) tree.Push(sums);
  }
  if (tree.leaves() > 0) sums = tree.Root();

  SAMESUM_NO_UNROLL
  for (int apart = 1; apart < in.ways; apart *= 2) {
    const int within = way & (2 * apart - 1);
    if (within == apart) subtrees[threadIdx.x] = sums;
    __syncthreads();
    if (within == 0) sums = sums + subtrees[ThreadInBlock() + apart * abreast];
  }
  if (way > 0 || !present) return;

  // The pieces fit in the scratch memory, so their quads can be counted in 32 bits.
  const int row = static_cast<int>(quad) / in.quads_across();
  const QuadWriter<true> writer(in, kQuad * (static_cast<int>(quad) - row * in.quads_across()),
                                /*whole=*/true);
  writer.Write(0, row, sums, writer.SavedIn(row));
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_COMBINE_CUH_
