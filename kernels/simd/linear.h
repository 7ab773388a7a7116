#ifndef SAMESUM_KERNELS_SIMD_LINEAR_H_
#define SAMESUM_KERNELS_SIMD_LINEAR_H_

#include "kernels/device.h"
#include "kernels/simd/tile.h"

namespace samesum::simd {

// Convolutions and dense layers on vectors. `kernels` must outlive the result.
absl::StatusOr<std::unique_ptr<Linear>> PrepareVectorLinear(const TileKernels& kernels,
                                                            const Window& window,
                                                            bool input_gradient);

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_LINEAR_H_
