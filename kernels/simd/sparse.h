// Dense layers in which nearly all of one factor is zero, as after top-k. Chains without a nonzero
// are left out of the tree too: they are +0, and so can change only the sign of a zero. That gives
// the defined bits if the other factor is finite.
//
// The functions that return false have found too many nonzeros, and have written nothing.

#ifndef SAMESUM_KERNELS_SIMD_SPARSE_H_
#define SAMESUM_KERNELS_SIMD_SPARSE_H_

#include "kernels/simd/products.h"

namespace samesum::simd {

// The share of nonzeros below which these pay.
inline constexpr double kSparseShare = 1.0 / 32;

// The lines of a dense layer's input, and their outputs. It has at least a vector of those.
struct DenseShape {
  int64_t lines;
  int64_t ins;
  int64_t outs;
};

void SparseForward(const TileKernels& kernels, DenseShape shape, const float* x,
                   const float* weights, const float* bias, float* y);

// Writes only the elements of `dx` where `x` is not zero. It leaves out no term.
void SparseInputGradient(const TileKernels& kernels, DenseShape shape, const float* x,
                         const float* weights, const float* dy, float* dx);

// The nonzeros of one line, labelled with their places.
struct ListedLine {
  Nonzeros list;
  int32_t count;
};

// For few nonzeros in `x`, and for few in `dy`. If its lines are `listed`, they stand for that
// array, and are never too many. The second needs a vector of channels, and can do the bias too.
bool WeightGradientOfSparseInput(const TileKernels& kernels, const WeightGradient& problem,
                                 std::span<const ListedLine> listed = {});
bool WeightGradientOfSparseOutput(const TileKernels& kernels, const WeightGradient& problem,
                                  std::span<const ListedLine> listed = {}, float* db = nullptr);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_SPARSE_H_
