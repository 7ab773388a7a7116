// All that runs on the GPU. nvcc makes one image of it, which the host code loads through the
// driver. The tests also compile this very file for the CPU.

#define SAMESUM_GPU_CODE

#include "kernels/cuda/kernels.cuh"
#include "operator_cuda.inc"
#include "operator_headers.inc"
