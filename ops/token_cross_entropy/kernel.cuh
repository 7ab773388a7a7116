#ifndef SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNEL_CUH_
#define SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNEL_CUH_

#include <cstdint>

#include "kernels/elementary.h"
#include "ops/token_cross_entropy/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const TokenLoss& in) {
  const float* const x = in.x + cuda::BlockInGrid() * in.n;
  float* const dx = in.dx + cuda::BlockInGrid() * in.n;
  const int32_t target = in.targets[cuda::BlockInGrid()];
  float loss = 0;
  if (target == kNotCounted) {
    cuda::ForMyElements(in.n, [&](int64_t i) { dx[i] = 0; });
  } else {
    // Before any thread overwrites it.
    const float of_target = x[target];
    float largest = of_target;
    cuda::ForMyElements(in.n, [&](int64_t i) { largest = Max(largest, x[i]); });
    largest = cuda::AcrossBlock(largest, [](float a, float b) { return Max(a, b); });
    const float s =
        cuda::BlockTreeOver(in.n, [&](int64_t i) { return TokenLoss::Weight(x[i], largest); });
    const float inverse = 1 / s;
    cuda::ForMyElements(in.n, [&](int64_t i) {
      const float share = TokenLoss::Weight(x[i], largest) * inverse;
      dx[i] = i == target ? share - 1 : share;
    });
    loss = Log(s) - (of_target - largest);
  }
  if (cuda::ThreadInBlock() == 0) in.losses[cuda::BlockInGrid()] = loss;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOKEN_CROSS_ENTROPY_KERNEL_CUH_
