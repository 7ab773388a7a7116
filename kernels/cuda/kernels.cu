// All that runs on the GPU. nvcc makes one image of it, which the host code loads through the
// driver. The tests also compile this very file for the CPU.

#include "kernels/cuda/contraction.cuh"
#include "kernels/cuda/contraction_ends.cuh"
#include "kernels/cuda/digest.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/fold.cuh"
#include "kernels/cuda/lines.cuh"
#include "kernels/cuda/pools.cuh"
