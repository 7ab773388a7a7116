// Kernels in which a block works along one line of values.

#ifndef SAMESUM_KERNELS_CUDA_LINES_CUH_
#define SAMESUM_KERNELS_CUDA_LINES_CUH_

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

SAMESUM_KERNEL(SumLines) {
  const Range part = MyPart(in.n, in.part);
  const auto sum = BlockTree<float>(
      part.size(), [&](int64_t i) { return Load(in.x + part.begin + i, part.size() - i); });
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = sum;
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_LINES_CUH_
