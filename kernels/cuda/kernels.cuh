// The device's own kernels. ops/kernels.cu adds the operators'.

#ifndef SAMESUM_KERNELS_CUDA_KERNELS_CUH_
#define SAMESUM_KERNELS_CUDA_KERNELS_CUH_

#include "kernels/cuda/contraction.cuh"
#include "kernels/cuda/contraction_ends.cuh"
#include "kernels/cuda/digest.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/lines.cuh"
#include "kernels/cuda/packed_contraction.cuh"
#include "kernels/cuda/snap.cuh"
#include "kernels/cuda/update.cuh"

#endif  // SAMESUM_KERNELS_CUDA_KERNELS_CUH_
