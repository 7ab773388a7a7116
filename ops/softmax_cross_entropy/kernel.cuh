#ifndef SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNEL_CUH_
#define SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNEL_CUH_

#include <cstdint>

#include "ops/softmax_cross_entropy/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const SoftmaxLoss& in) {
  const float* const x = in.x + cuda::BlockInGrid() * in.n;
  float* const dx = in.dx + cuda::BlockInGrid() * in.n;
  const auto label = static_cast<int64_t>(in.labels[cuda::BlockInGrid()]);
  // Threads may differ on the sign of a largest zero, which changes no result.
  const auto larger = [](float a, float b) { return RanksAbove(b, a) ? b : a; };
  float largest = x[0];
  cuda::ForMyElements(in.n, [&](int64_t i) { largest = larger(largest, x[i]); });
  largest = cuda::AcrossBlock(largest, larger);

  const float s = cuda::BlockTreeOver(in.n, [&](int64_t i) { return dx[i] = Exp(x[i] - largest); });
  cuda::ForMyElements(in.n, [&](int64_t i) { dx[i] = i == label ? dx[i] / s - 1 : dx[i] / s; });
  if (cuda::ThreadInBlock() == 0) in.losses[cuda::BlockInGrid()] = Log(s) - (x[label] - largest);
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SOFTMAX_CROSS_ENTROPY_KERNEL_CUH_
