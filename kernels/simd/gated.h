// Products in which a good part of one factor is zero, as after a ReLU. The terms with a zero are
// left out, which gives the defined bits if the other factor is finite.

#ifndef SAMESUM_KERNELS_SIMD_GATED_H_
#define SAMESUM_KERNELS_SIMD_GATED_H_

#include "kernels/simd/products.h"
#include "kernels/simd/weights.h"

namespace samesum::simd {

// The share of nonzero inputs below which CorrelateNonzeros beats a Contraction. It is zero for a
// shape that it cannot take.
double BreakEvenOfCorrelation(const TileKernels& kernels, const Window& window, int64_t rows);

// Leaves out the zeros of the input, and its padding. `weights` is in panels of kListColumns, and
// in units of kFewListColumns. `chains` are those of one output.
void CorrelateNonzeros(const TileKernels& kernels, const Correlation& problem,
                       const PackedMatrix& weights, std::span<const Chain> chains);

// Likewise, for nonzero output gradients.
double BreakEvenOfWeightGradient(const TileKernels& kernels, const WeightGradient& problem);

// Leaves out the zeros of `dy`. The padding of `x` is made of real zeros.
void WeightGradientOfNonzeros(const TileKernels& kernels, const WeightGradient& problem);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_GATED_H_
