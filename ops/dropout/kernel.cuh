#ifndef SAMESUM_OPS_DROPOUT_KERNEL_CUH_
#define SAMESUM_OPS_DROPOUT_KERNEL_CUH_

#include <cstdint>

#include "ops/dropout/kernels.h"

namespace samesum::ops {

// A thread for each random block, which decides four elements.
__device__ __forceinline__ void OnGpu(const Dropout& in) {
  const int64_t first = cuda::kQuad * cuda::ThreadInGrid() - in.first % cuda::kQuad;
  if (first >= in.n) return;
  const PhiloxBlock bits = in.address.At(in.first / cuda::kQuad + cuda::ThreadInGrid());
  const auto decide = [&](float x, uint32_t draw) { return in.rule(x, Uniform(draw)); };
  const cuda::Pack<uint32_t> draws = {bits[0], bits[1], bits[2], bits[3]};
  if (first >= 0) {
    cuda::Store(cuda::Each(decide, cuda::Load(in.x + first, in.n - first), draws), in.y + first,
                in.n - first);
    return;
  }
  SAMESUM_UNROLL
  for (int lane = 0; lane < cuda::kQuad; ++lane) {
    const int64_t i = first + lane;
    if (i >= 0 && i < in.n) in.y[i] = decide(in.x[i], draws[lane]);
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_DROPOUT_KERNEL_CUH_
