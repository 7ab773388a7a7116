// Marks for functions that are compiled for both processors and GPUs. A constexpr one needs none.

#ifndef SAMESUM_KERNELS_PORTABLE_H_
#define SAMESUM_KERNELS_PORTABLE_H_

#if defined(__CUDACC__)
#define SAMESUM_PORTABLE __host__ __device__ inline
// For a path so seldom taken that it should cost its callers no registers.
#define SAMESUM_RARE __host__ __device__ __noinline__ inline
#else
#define SAMESUM_PORTABLE inline
#define SAMESUM_RARE [[gnu::cold]] inline
#endif

#endif  // SAMESUM_KERNELS_PORTABLE_H_
