// block16's products, of packed lines.
//
// As in contraction.cuh, the sums are merged after each chain. But no addition within a chain
// rounds, so tensor cores may make them. Each of eight warps has 64 by 32 sums, as 4 by 4 of their
// fragments.

#ifndef SAMESUM_KERNELS_CUDA_PACKED_CONTRACTION_CUH_
#define SAMESUM_KERNELS_CUDA_PACKED_CONTRACTION_CUH_

#include <cmath>

#include "kernels/cuda/loaders.cuh"
#include "kernels/cuda/stacked_sums.cuh"
#include "kernels/cuda/tensor_cores.cuh"
#include "kernels/cuda/tiles.cuh"

namespace samesum::cuda {

// Neighbouring terms of a packed line, two to a word.
using Chunk = Pack<uint32_t>;
inline constexpr int kChunkTerms = 8;

static_assert(kPacked.rows == kPacked.columns);
using StagedLines = ByLines<kPacked.rows, uint32_t>;
using PackedMemory = TileMemory<kPacked, StagedLines, StagedLines>;

// A thread's sums: a quad of each of its warp's fragments, as MultiplyFragments lays them out.
template <int kHeld>
class FragmentSums : public StackedSums<4, 4, kHeld, kThreads> {
 public:
  // Where the warp's sums start in the block's tile.
  __device__ __forceinline__ static int WarpRow(unsigned thread = threadIdx.x) {
    return static_cast<int>(thread / kWarp / kWarpsAcross) * kFragments * kFragmentRows;
  }
  __device__ __forceinline__ static int WarpColumn(unsigned thread = threadIdx.x) {
    return static_cast<int>(thread / kWarp % kWarpsAcross) * kFragments * kFragmentColumns;
  }

  __device__ __forceinline__ void MultiplyByTensorCores(StagedLines& rows, StagedLines& columns) {
    const unsigned lane = threadIdx.x % kWarp;
    SAMESUM_UNROLL
    for (int chunk = 0; chunk < kStagedQuads; chunk += 2) {
      Chunk a[kFragments];
      Chunk b[kFragments / 2];  // Each is for two fragments.
      SAMESUM_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        LoadMatrices(a[i].values,
                     &rows.QuadAt(WarpRow() + lane % 16, i * kFragmentRows, chunk + lane / 16));
      }
      SAMESUM_UNROLL
      for (int j = 0; j < kFragments; j += 2) {
        const unsigned first = WarpColumn() + lane / 16 * kFragmentColumns + lane % 8;
        LoadMatrices(b[j / 2].values,
                     &columns.QuadAt(first, j * kFragmentColumns, chunk + lane / 8 % 2));
      }
      this->ForEachQuad([&](Quad& sum, int i, int j) {
        MultiplyFragments(sum.values, a[i].values, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
      });
    }
  }

  __device__ __forceinline__ void MultiplyByFloats(StagedLines& rows, StagedLines& columns) {
    SAMESUM_NO_UNROLL
    for (int chunk = 0; chunk < kStagedQuads; ++chunk) {
      Chunk a[kFragments][2];
      Chunk b[kFragments][2];
      SAMESUM_UNROLL
      for (int i = 0; i < 2 * kFragments; ++i) {
        a[i / 2][i % 2] = rows.QuadAt(Row(), i * 8, chunk);
        b[i / 2][i % 2] = columns.QuadAt(Column(), i / 2 * kFragmentColumns + i % 2, chunk);
      }
      SAMESUM_UNROLL
      for (int term = 0; term < kChunkTerms; ++term) {
        const auto widened = [term](const Chunk& terms) {
          return BitCast<float>(term % 2 == 0 ? terms[term / 2] << 16
                                              : terms[term / 2] & 0xFFFF0000);
        };
        this->ForEachQuad([&](Quad& sum, int i, int j) {
          SAMESUM_UNROLL
          for (int k = 0; k < kQuad; ++k) {
            sum[k] = std::fma(widened(a[i][k / 2]), widened(b[j][k % 2]), sum[k]);
          }
        });
      }
    }
  }

  // A band has the rows of some warps.
  __device__ __forceinline__ void Export(unsigned thread, PackedMemory::Band& band, int first) {
    static_assert(PackedMemory::kBandRows == kFragments * kFragmentRows);
    if (WarpRow(thread) != first) return;
    this->ForEachQuad([&](Quad& sum, int i, int j) {
      SAMESUM_UNROLL
      for (int half = 0; half < 2; ++half) {
        Quad* const row = band[Row(thread) - first + i * kFragmentRows + half * 8];
        reinterpret_cast<Pack<float, 2>*>(row)[(Column(thread) + j * kFragmentColumns) / 2] = {
            {sum[2 * half], sum[2 * half + 1]}};
      }
    });
  }

 private:
  static constexpr int kFragments = 4;  // Down and across.
  static constexpr int kFragmentRows = 16;
  static constexpr int kFragmentColumns = 8;
  static constexpr int kWarpsAcross = kPacked.columns / (kFragments * kFragmentColumns);

  // Of this thread's first sum.
  __device__ __forceinline__ static int Row(unsigned thread = threadIdx.x) {
    return WarpRow(thread) + static_cast<int>(thread % kWarp / 4);
  }
  __device__ __forceinline__ static int Column(unsigned thread = threadIdx.x) {
    return WarpColumn(thread) + static_cast<int>(thread % 4) * 2;
  }
};

template <bool kByTensorCores>
__device__ __forceinline__ void ContractPacked(const PackedContraction& in) {
  using Loader = MatrixLoader<StagedLines, kThreads, kQuad, uint32_t>;
  using Stage = PackedMemory::Stage;
  using Fragments = FragmentSums<kByTensorCores ? kPacked.held : 0>;
  __shared__ PackedMemory memory;
  const Result& result = in.result;
  const Chains& chains = result.chains;

  ForMyTiles<kPacked>(result, in.first_piece, in.pieces, [&](Tile tile) {
    const auto span_of = [&](int leaf) {
      return PackedSpan(chains, in.first_piece * chains.piece_leaves,
                        tile.piece * chains.piece_leaves + leaf);
    };
    const int begin = span_of(0).begin;
    const auto loader_of = [&](const PackedLines& lines, int first, int end) {
      return Loader(
          reinterpret_cast<const uint32_t*>(lines.values + (first * lines.stride + begin)),
          static_cast<int>(lines.stride / 2), end - first);
    };
    Loader a = loader_of(in.a, tile.top, result.rows);
    Loader b = loader_of(in.b, tile.left, result.columns);
    int words_left = (span_of(chains.LeavesIn(tile.piece) - 1).end - begin) / 2;
    // A warp whose sums are all outside C only helps to copy.
    const bool inside = tile.top + Fragments::WarpRow() < result.rows &&
                        tile.left + Fragments::WarpColumn() < result.columns;
    Fragments sums;
    SumPiece<kPacked>(
        chains, tile.piece, memory.stages, sums,
        [&](Stage& stage) {
          a.Copy(stage.a, words_left);
          b.Copy(stage.b, words_left);
          a.Advance(kStagedWords);
          b.Advance(kStagedWords);
          words_left -= kStagedWords;
        },
        [&](Stage& stage, int /*left*/) {
          if (!inside) return;
          kByTensorCores ? sums.MultiplyByTensorCores(stage.a, stage.b)
                         : sums.MultiplyByFloats(stage.a, stage.b);
        },
        [&](int leaf, bool last) {
          if (inside) sums.EndChain(result, leaf, last);
        });
    WriteTile<kPacked, true>(result, tile, memory, sums, [](int, int, Quad&) {});
  });
}

SAMESUM_KERNEL(PackedByTensorCores) { ContractPacked<true>(in); }
SAMESUM_KERNEL(PackedByFloats) { ContractPacked<false>(in); }

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_PACKED_CONTRACTION_CUH_
