// Kernels in which each thread takes four neighbouring elements, and needs no others.

#ifndef SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_
#define SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_

#include <cmath>

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

SAMESUM_KERNEL(Divide) {
  const MyQuad mine(in.n);
  mine.Write(Each([&](float x) { return x / in.operand; }, mine.Of(in.x)), in.x);
}

SAMESUM_KERNEL(Multiply) {
  const MyQuad mine(in.n);
  mine.Write(Each([&](float x) { return x * in.operand; }, mine.Of(in.x)), in.x);
}

// Makes NaNs canonical. Returns their number, plus 2^16 for each infinity.
__device__ __forceinline__ int CheckQuad(Quad& x) {
  int counts = 0;
  SAMESUM_UNROLL
  for (int lane = 0; lane < kQuad; ++lane) {
    counts += std::isnan(x[lane]) ? 1 : std::isinf(x[lane]) ? 1 << 16 : 0;
    if (std::isnan(x[lane])) x[lane] = kCanonicalNan;
  }
  return counts;
}

SAMESUM_KERNEL(Check) {
  const MyQuad mine(in.n);
  Quad x = mine.Of(in.x);
  int counts = CheckQuad(x);
  if (counts != 0) mine.Write(x, in.x);
  counts = AcrossBlock(
      counts, [](int a, int b) { return a + b; }, WarpBegins(mine.first) >= in.n);
  if (counts == 0 || ThreadInBlock() > 0) return;
  // Whole numbers, so the order of the blocks is free.
  using Count = unsigned long long;
  atomicAdd(reinterpret_cast<Count*>(&in.counts->nan), static_cast<Count>(counts & 0xFFFF));
  atomicAdd(reinterpret_cast<Count*>(&in.counts->inf), static_cast<Count>(counts >> 16));
}

SAMESUM_KERNEL(RandomBlocks) {
  if (ThreadInGrid() < in.n) in.blocks[ThreadInGrid()] = in.address.At(in.first + ThreadInGrid());
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_
