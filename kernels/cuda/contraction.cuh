// Dense layers and convolutions in float32, forward and backward, as one matrix product over
// implicit patches.
//
// Each thread keeps a tile of sums in registers, and every sum takes its terms one by one in
// ascending order: that is a chain. When the chain ends, the sums are merged with those that wait,
// as the tree says. That costs at most one load and one store for 256 multiply-adds.

#ifndef SAMESUM_KERNELS_CUDA_CONTRACTION_CUH_
#define SAMESUM_KERNELS_CUDA_CONTRACTION_CUH_

#include <cmath>
#include <type_traits>

#include "kernels/cuda/loaders.cuh"
#include "kernels/cuda/mend.cuh"
#include "kernels/cuda/stacked_sums.cuh"
#include "kernels/cuda/tiles.cuh"

namespace samesum::cuda {

// A thread's sums. Their rows and columns are spread over the block's tile, as the layout of each
// factor asks.
template <TileShape kShape, typename StagedA, typename StagedB>
class Sums : public StackedSums<kShape.thread_rows, kShape.thread_columns / kQuad, kShape.held,
                                kShape.threads()> {
 public:
  // For each sum, the terms come in the chain's order. Those after the `left` ones are zeros.
  __device__ __forceinline__ void Multiply(StagedA& rows, StagedB& columns, int left) {
    SAMESUM_UNROLL
    for (int terms = 0; terms < kStagedQuads; ++terms) {
      // Where both factors come in quads of terms, ptxas would load more of them ahead than there
      // are registers. It does not load across a branch.
      if (StagedB::kTermsAdjoin && terms > 0 && left <= kQuad * terms) break;
      Quad b[kQuadsAcross][kQuad];
      SAMESUM_UNROLL
      for (int j = 0; j < kQuadsAcross; ++j)
        columns.Read(Across(threadIdx.x), kQuad * j, kThreadsAcross, terms, b[j]);
      SAMESUM_UNROLL
      for (int i = 0; i < kShape.thread_rows; i += kQuad) {
        Quad a[kQuad];
        rows.Read(Down(threadIdx.x), i, kThreadsDown, terms, a);
        SAMESUM_UNROLL
        for (int k = 0; k < kQuad * kQuad * kShape.thread_columns; ++k) {
          const int term = k / kShape.thread_columns / kQuad;
          const int row = k / kShape.thread_columns % kQuad;
          const int j = k % kShape.thread_columns / kQuad;
          float& sum = this->At(i + row, j)[k % kQuad];
          sum = std::fma(a[term][row], b[j][term][k % kQuad], sum);
        }
      }
    }
  }

  template <int kRows, int kPitch>
  __device__ __forceinline__ void Export(unsigned thread, Quad (&band)[kRows][kPitch], int first) {
    this->ForEachQuad([&](Quad& sum, int i, int j) {
      const int more = StagedA::More(i, kThreadsDown);
      if (more / kRows * kRows != first) return;
      Quad* const row = band[StagedA::First(Down(thread)) + more % kRows];
      if constexpr (StagedB::kTermsAdjoin) {
        SAMESUM_UNROLL
        for (int lane = 0; lane < kQuad; ++lane)
          reinterpret_cast<float*>(
              row)[Across(thread) + StagedB::More(kQuad * j + lane, kThreadsAcross)] = sum[lane];
      } else {
        row[Across(thread) + j * kThreadsAcross] = sum;
      }
    });
  }

 private:
  static constexpr int kQuadsAcross = kShape.thread_columns / kQuad;
  static constexpr int kThreadsAcross = kShape.columns / kShape.thread_columns;
  static constexpr int kThreadsDown = kShape.rows / kShape.thread_rows;
  // A warp of 4 by 8 threads reads the fewest different quads.
  static constexpr int kLanesAcross = kThreadsAcross < 8 ? kThreadsAcross : 8;

  // A thread's place among them.
  __device__ __forceinline__ static unsigned Down(unsigned thread) {
    return thread / kLanesAcross % kThreadsDown;
  }
  __device__ __forceinline__ static unsigned Across(unsigned thread) {
    return thread / (kLanesAcross * kThreadsDown) * kLanesAcross + thread % kLanesAcross;
  }
};

// The two factors of a tile, on their way to the stages.
template <Product kProduct, TileShape kShape, Source kSource, int kWidth>
class Factors {
  static constexpr bool kTransposed = kProduct == Product::kWeightGradient;
  static constexpr bool kBack = kProduct == Product::kInputGradient;

 public:
  using StagedA = std::conditional_t<kTransposed, ByTerms<kShape.rows>, ByLines<kShape.rows>>;
  using StagedB = std::conditional_t<kBack, ByLines<kShape.columns>, ByTerms<kShape.columns>>;
  using Memory = TileMemory<kShape, StagedA, StagedB>;

  __device__ __forceinline__ Factors(const Contraction& in, Tile tile)
      : in_(in),
        cursor_(in.result.chains, tile.piece),
        a_(StartA(tile.top)),
        b_(StartB(tile.left)) {}

  __device__ __forceinline__ void CopyNext(typename Memory::Stage& stage) {
    const int terms = cursor_.ends_grain() ? in_.last_terms() : kStagedTerms;
    if constexpr (kMatrix) {
      a_.Copy(stage.a, cursor_.left());
      a_.Advance(terms);
    } else {
      a_.Copy(in_.a, stage.a, cursor_.left());
      a_.Advance(in_.a, cursor_.ends_grain() ? Digits(in_.last_step) : Digits(in_.step));
    }
    b_.Copy(stage.b, cursor_.left());
    if constexpr (kByTaps) {
      b_.Advance(in_);
    } else {
      b_.Advance(terms);
    }
    cursor_.Advance(in_.result.chains);
  }

 private:
  static constexpr int kCrew = kShape.threads();
  static constexpr bool kMatrix = kSource == Source::kMatrix;
  static constexpr bool kByTaps = kBack && !kMatrix;
  using LoaderA = std::conditional_t<
      kMatrix, MatrixLoader<StagedA, kCrew, kWidth>,
      PatchLoader<StagedA, kCrew, kWidth, kBack ? -1 : 1, kSource == Source::kSpacedImages>>;
  using LoaderB = std::conditional_t<kByTaps, TapsLoader<StagedB, kCrew, WidthOfB(kShape, kWidth)>,
                                     MatrixLoader<StagedB, kCrew, WidthOfB(kShape, kWidth)>>;

  __device__ __forceinline__ LoaderA StartA(int top) const {
    if constexpr (kMatrix) {
      const int stride = in_.a.channels();
      return {in_.a.images + LoaderA::Offset(top, cursor_.first(), stride), stride,
              in_.result.rows - top};
    } else {
      return {in_, top, cursor_.first()};
    }
  }

  __device__ __forceinline__ LoaderB StartB(int left) const {
    if constexpr (kByTaps) {
      return {in_, left, cursor_.first()};
    } else {
      const int stride = kBack ? in_.a.channels() : in_.result.columns;
      return {in_.b + LoaderB::Offset(left, cursor_.first(), stride), stride,
              in_.result.columns - left};
    }
  }

  const Contraction& in_;
  Cursor<kTransposed> cursor_;
  LoaderA a_;
  LoaderB b_;
};

// Adds the terms of the line that has this thread's number.
template <typename Staged>
__device__ __forceinline__ void AddUpLine(Staged& staged, float& total) {
  SAMESUM_NO_UNROLL
  for (int terms = 0; terms < kStagedTerms; terms += kQuad) {
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) total += *staged.At(threadIdx.x, 0, terms + i);
  }
}

// A bias's gradient comes from the stages that the weights' gradient fills anyway: in the top
// tiles, a thread also adds up a column of B.
template <Product kProduct, TileShape kShape, Source kSource, int kWidth>
__device__ __forceinline__ void Contract(const Contraction& in) {
  using TileFactors = Factors<kProduct, kShape, kSource, kWidth>;
  using Stage = typename TileFactors::Memory::Stage;
  constexpr bool kOfWeights = kProduct == Product::kWeightGradient;
  __shared__ typename TileFactors::Memory memory;
  const Result& result = in.result;

  ForMyTiles<kShape>(result, 0, result.chains.pieces, [&](Tile tile) {
    const int own_column = tile.left + ThreadInBlock();
    const bool adds_up = kOfWeights && result.totals != nullptr && tile.top == 0 &&
                         ThreadInBlock() < kShape.columns && own_column < result.columns;
    float total = 0;
    TreeSum<float> totals;
    TileFactors factors(in, tile);
    Sums<kShape, typename TileFactors::StagedA, typename TileFactors::StagedB> sums;
    SumPiece<kShape>(
        result.chains, tile.piece, memory.stages, sums,
        [&](Stage& stage) { factors.CopyNext(stage); },
        [&](Stage& stage, int left) {
          sums.Multiply(stage.a, stage.b, left);
          if (adds_up) AddUpLine(stage.b, total);
        },
        [&](int leaf, bool last) {
          sums.EndChain(result, leaf, last);
          if (adds_up) totals.Push(total);
          total = 0;
        });
    if (adds_up) WriteTotal(result, tile.piece, own_column, totals.Root());
    WriteTile<kShape, !kOfWeights>(result, tile, memory, sums,
                                   [&](int row, int column, Quad& quad) {
                                     if constexpr (kSource != Source::kMatrix)
                                       Mend(in, tile.piece, row, column, quad);
                                   });
  });
}

#define SAMESUM_DEFINE_TILE(name, product, shape, source, width) \
  SAMESUM_KERNEL(Contract##name) { Contract<Product::product, shape, Source::source, width>(in); }
SAMESUM_TILES(SAMESUM_DEFINE_TILE)
#undef SAMESUM_DEFINE_TILE

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_CONTRACTION_CUH_
