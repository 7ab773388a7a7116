// Where a product's sums go: to their piece's place, or through the epilogue into C.

#ifndef SAMESUM_KERNELS_CUDA_RESULTS_CUH_
#define SAMESUM_KERNELS_CUDA_RESULTS_CUH_

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// For the quad of columns from `column` on, in any row. The row after the last is that of the
// totals. Without `kHasEpilogue`, the result's epilogue must be empty.
template <bool kHasEpilogue>
class QuadWriter {
 public:
  // `whole` says whether the sums will be over all pieces.
  __device__ __forceinline__ QuadWriter(const Result& result, int column, bool whole)
      : result_(result), column_(column), whole_(whole) {
    if (kHasEpilogue && whole && result.epilogue.bias != nullptr)
      bias_ = Load(result.epilogue.bias + column, left());
  }

  // What Write needs of a row, apart so that it can be loaded early.
  __device__ __forceinline__ Quad SavedIn(int row) const {
    const float* const saved = result_.epilogue.saved;
    if (!kHasEpilogue || !whole_ || saved == nullptr || row >= result_.rows) return {};
    return Load(saved + At(row), left());
  }

  __device__ __forceinline__ void Write(int piece, int row, Quad sums, const Quad& saved) const {
    if (!whole_) {
      const int64_t within = int64_t{row} * result_.quads_across() + column_ / kQuad;
      reinterpret_cast<Quad*>(result_.partials)[piece * result_.piece_quads() + within] = sums;
      return;
    }
    sums = sums + Quad{};
    if (kHasEpilogue) Finish(row, sums, saved);
    Store(sums, row < result_.rows ? result_.c + At(row) : result_.totals + column_, left());
  }

 private:
  __device__ __forceinline__ int left() const { return result_.columns - column_; }
  __device__ __forceinline__ int64_t At(int row) const { return row * result_.stride + column_; }

  __device__ __forceinline__ void Finish(int row, Quad& sums, const Quad& saved) const {
    const Epilogue& epilogue = result_.epilogue;
    sums = sums + bias_;
    if (!epilogue.activation) return;
    if (epilogue.before != nullptr) Store(sums, epilogue.before + At(row), left());
    epilogue.activation.Visit([&](auto formula) {
      if (epilogue.saved != nullptr) {
        sums = Each([&](float kept, float dy) { return formula.Gradient(kept, dy); }, saved, sums);
      } else {
        sums = Each([&](float x) { return formula.Value(x); }, sums);
      }
    });
  }

  const Result& result_;
  const int column_;
  const bool whole_;
  Quad bias_{};  // No sum is -0 by then, so zeros stand for none.
};

// A sum of plain additions from +0 is never -0, and so needs no last step.
__device__ __forceinline__ void WriteTotal(const Result& result, int piece, int column,
                                           float total) {
  if (result.chains.pieces == 1) {
    result.totals[column] = total;
    return;
  }
  float* const end = result.partials + kQuad * (piece + 1) * result.piece_quads();
  float* place = end - kQuad * result.quads_across() + column;
  *place++ = total;
  // Combine reads whole quads.
  if (column + 1 == result.columns) {
    SAMESUM_NO_UNROLL
    while (place < end) *place++ = 0;
  }
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_RESULTS_CUH_
