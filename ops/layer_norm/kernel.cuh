#ifndef SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_
#define SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/layer_norm/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const LayerNorm& in) {
  const auto n = static_cast<float>(in.n);
  const float* const x = in.x + cuda::BlockInGrid() * in.n;
  float* const y = in.y + cuda::BlockInGrid() * in.n;
  const float mean =
      in.centers() ? cuda::BlockTreeOver(in.n, [&](int64_t i) { return x[i]; }) / n : 0;
  const float variance =
      cuda::BlockTreeOver(in.n, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / n;
  const Standardizer standard{mean, 1 / std::sqrt(variance + in.epsilon)};
  cuda::ForMyElements(in.n, [&](int64_t i) { y[i] = in.Output(standard(x[i]), i); });
  if (cuda::ThreadInBlock() == 0) in.saved[cuda::BlockInGrid()] = standard;
}

__device__ __forceinline__ void OnGpu(const LayerNormGradient& in) {
  const auto n = static_cast<float>(in.n);
  const int64_t line = cuda::BlockInGrid() * in.n;
  const Standardizer standard = in.saved[cuda::BlockInGrid()];
  const auto u = [&](int64_t i) { return standard(in.x[line + i]); };
  const auto g = [&](int64_t i) { return in.dy[line + i] * in.scale[i]; };
  const float mean_g = in.centers ? cuda::BlockTreeOver(in.n, g) / n : 0;
  const float mean_gu = cuda::BlockTreeOver(in.n, [&](int64_t i) { return g(i) * u(i); }) / n;
  cuda::ForMyElements(
      in.n, [&](int64_t i) { in.dx[line + i] = standard.Gradient(u(i), g(i), mean_g, mean_gu); });
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_
