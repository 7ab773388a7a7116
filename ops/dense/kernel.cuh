#ifndef SAMESUM_OPS_DENSE_KERNEL_CUH_
#define SAMESUM_OPS_DENSE_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/dense/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const Normalize& in) {
  const float* const x = in.x + cuda::BlockInGrid() * in.n;
  float* const unit = in.unit + cuda::BlockInGrid() * in.n;
  const float norm = std::sqrt(cuda::BlockTreeOver(in.n, [&](int64_t i) { return x[i] * x[i]; }));
  cuda::ForMyElements(in.n, [&](int64_t i) { unit[i] = x[i] / norm; });
  if (cuda::ThreadInBlock() == 0) in.norms[cuda::BlockInGrid()] = norm;
}

__device__ __forceinline__ void OnGpu(const NormalizeGradient& in) {
  const float* const unit = in.unit + cuda::BlockInGrid() * in.n;
  float* const g = in.gradient + cuda::BlockInGrid() * in.n;
  const float along = cuda::BlockTreeOver(in.n, [&](int64_t i) { return g[i] * unit[i]; });
  const float norm = in.norms[cuda::BlockInGrid()];
  cuda::ForMyElements(in.n, [&](int64_t i) { g[i] = (g[i] - along * unit[i]) / norm; });
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_DENSE_KERNEL_CUH_
