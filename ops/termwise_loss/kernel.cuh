#ifndef SAMESUM_OPS_TERMWISE_LOSS_KERNEL_CUH_
#define SAMESUM_OPS_TERMWISE_LOSS_KERNEL_CUH_

#include <cstdint>

#include "ops/termwise_loss/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const TermwiseLoss& in) {
  const Range part = cuda::MyPart(in.n, in.part);
  const auto sum = cuda::BlockTree<float>(part.size(), [&](int64_t i) {
    const int64_t left = part.size() - i;
    const cuda::Quad x = cuda::Load(in.x + part.begin + i, left);
    const cuda::Quad t = cuda::Load(in.targets + part.begin + i, left);
    cuda::Store(cuda::Each([&](float a, float b) { return in.Slope(a, b); }, x, t),
                in.dx + part.begin + i, left);
    return cuda::Each([&](float a, float b) { return in.Term(a, b); }, x, t);
  });
  if (cuda::ThreadInBlock() == 0)
    in.losses[cuda::BlockInGrid()] = in.part < in.n ? sum : sum / in.divisor;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TERMWISE_LOSS_KERNEL_CUH_
