// The course of a block through its tiles of C, in either precision.

#ifndef SAMESUM_KERNELS_CUDA_TILES_CUH_
#define SAMESUM_KERNELS_CUDA_TILES_CUH_

#include "kernels/cuda/async_copies.cuh"
#include "kernels/cuda/results.cuh"

namespace samesum::cuda {

// One piece of the sums of a tile.
struct Tile {
  int piece;
  int top;
  int left;
};

// There are only as many blocks as stacks, so each may take several tiles. Tiles go down a few rows
// before they go across, so that those which are summed at one time share both factors in the
// cache.
template <TileShape kShape, typename Work>
__device__ __forceinline__ void ForMyTiles(const Result& result, int first_piece, int pieces,
                                           Work work) {
  constexpr int kStripe = 8;
  const Radix& tiles = result.tiles;
  const int down = tiles.middle.value;
  SAMESUM_NO_UNROLL
  for (auto item = static_cast<int>(blockIdx.x); item < tiles.inner.value * down * pieces;
       item += static_cast<int>(gridDim.x)) {
    const auto [across, row, piece] = tiles.Split(item);
    const int above = row & -kStripe;
    const auto height = static_cast<unsigned>(Min(down - above, kStripe));
    const auto within = static_cast<unsigned>((row - above) * tiles.inner.value + across);
    work(Tile{first_piece + piece, (above + static_cast<int>(within % height)) * kShape.rows,
              static_cast<int>(within / height) * kShape.columns});
  }
}

// A block's shared memory. When the sums are complete, they pass through it a band of rows at a
// time, so that all tiles write C in whole lines, and with one copy of the epilogue's code.
template <TileShape kShape, typename StagedA, typename StagedB>
union TileMemory {
  struct Stage {
    StagedA a;
    StagedB b;
  };
  static constexpr int kBandRows = Min(kShape.rows, 8192 / kShape.columns);
  // Each row starts eight banks after the last.
  using Band = Quad[kBandRows][kShape.columns / kQuad + 2];

  Stage stages[kShape.stages];
  Band band;
};

// Takes the terms of a piece through the stages. While one stage is multiplied, the copies to all
// others are under way, and so each takes one barrier.
//
// `copy_next(stage)` starts the copies of the terms that follow, which after the piece's end are
// zeros. `multiply(stage, left)` adds to `sums` the first of the terms that are left in the chain,
// and `end_chain(leaf, last)` follows each chain.
template <TileShape kShape, typename Stage, typename Sums, typename CopyNext, typename Multiply,
          typename EndChain>
__device__ __forceinline__ void SumPiece(const Chains& chains, int piece,
                                         Stage (&stages)[kShape.stages], Sums& sums,
                                         CopyNext copy_next, Multiply multiply,
                                         EndChain end_chain) {
  SAMESUM_NO_UNROLL
  for (int stage = 0; stage < kShape.stages - 1; ++stage) {
    copy_next(stages[stage]);
    GroupCopies();
  }
  Stage* oldest = stages;
  Stage* spent = stages + kShape.stages - 1;
  const int leaves = chains.LeavesIn(piece);
  SAMESUM_NO_UNROLL
  for (int leaf = 0; leaf < leaves; ++leaf) {
    const Chains::Span chain = chains.Of(piece, leaf);
    sums.Clear();
    SAMESUM_NO_UNROLL
    for (int left = chain.end - chain.begin; left > 0; left -= kShape.terms) {
      AwaitGroupsBut<kShape.stages - 2>();
      // After this, all of the oldest stage has come, and no thread still reads the spent one.
      __syncthreads();
      copy_next(*spent);
      GroupCopies();
      multiply(*oldest, left);
      spent = oldest;
      oldest = oldest == stages + kShape.stages - 1 ? stages : oldest + 1;
    }
    end_chain(leaf, leaf + 1 == leaves);
  }
  AwaitGroupsBut<0>();
  __syncthreads();
}

// `sums.Export(thread, band, first)` puts the thread's sums of the rows from `first` on into the
// band. `mend(row, column, quad)` may change a quad before it is written.
template <TileShape kShape, bool kHasEpilogue, typename Memory, typename Sums, typename Mend>
__device__ __forceinline__ void WriteTile(const Result& result, Tile tile, Memory& memory,
                                          Sums& sums, Mend mend) {
  constexpr unsigned kAcross = kShape.columns / kQuad;
  constexpr int kRowsAtOnce = kShape.threads() / kAcross;
  const unsigned thread = ThreadFromHereOn();
  const int column = tile.left + kQuad * static_cast<int>(thread % kAcross);
  const QuadWriter<kHasEpilogue> writer(result, column, result.chains.pieces == 1);
  const int end = Min(tile.top + kShape.rows, result.rows);
  SAMESUM_NO_UNROLL
  for (int top = tile.top; top < end; top += Memory::kBandRows) {
    int row = top + static_cast<int>(thread / kAcross);
    Quad saved = writer.SavedIn(row);
    sums.Export(thread, memory.band, top - tile.top);
    __syncthreads();
    const int band_end = column < result.columns ? Min(top + Memory::kBandRows, end) : 0;
    SAMESUM_NO_UNROLL
    for (; row < band_end; row += kRowsAtOnce) {
      const Quad next_saved = writer.SavedIn(row + kRowsAtOnce);
      Quad quad = memory.band[row - top][thread % kAcross];
      mend(row, column, quad);
      writer.Write(tile.piece, row, quad, saved);
      saved = next_saved;
    }
    __syncthreads();
  }
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_TILES_CUH_
