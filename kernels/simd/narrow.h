// Convolutions with too few output channels to fill a vector. Padding is made of real zeros.

#ifndef SAMESUM_KERNELS_SIMD_NARROW_H_
#define SAMESUM_KERNELS_SIMD_NARROW_H_

#include "kernels/simd/products.h"

namespace samesum::simd {

// The lanes are the pixels of a line. `chains` are those of one output.
void CorrelateAcrossPixels(const TileKernels& kernels, const Correlation& problem,
                           const RightMatrix& weights, std::span<const Chain> chains);

// The lanes are the values of a patch.
void WeightGradientAcrossPatch(const TileKernels& kernels, const WeightGradient& problem);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_NARROW_H_
