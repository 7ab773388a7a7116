// For code that is compiled for both processors and GPUs.
//
// It cannot call the host's standard library. nvcc allows that for constexpr functions under
// --expt-relaxed-constexpr, but then drops what it cannot compile, without a warning: nvcc 13.0
// makes std::countr_one a constant. So the build leaves that flag out, such a call is an error, and
// this file has what is needed instead. <cmath> is safe, since CUDA defines those functions itself.

#ifndef SAMESUM_BASE_PORTABLE_H_
#define SAMESUM_BASE_PORTABLE_H_

#include <cstdint>

#if defined(__CUDACC__)
#include <cuda/std/array>
#include <cuda/std/limits>
#define SAMESUM_PORTABLE __host__ __device__ inline
// For a path so seldom taken that it should cost its callers no registers.
#define SAMESUM_RARE __host__ __device__ __noinline__ inline
#define SAMESUM_STD ::cuda::std
#else
#include <array>
#include <limits>
#define SAMESUM_PORTABLE inline
#define SAMESUM_RARE [[gnu::cold]] inline
#define SAMESUM_STD ::std
#endif

namespace samesum {

namespace portable {
using SAMESUM_STD::array;
using SAMESUM_STD::numeric_limits;
}  // namespace portable

template <typename To, typename From>
SAMESUM_PORTABLE constexpr To BitCast(From from) {
  return __builtin_bit_cast(To, from);
}

// Of two that are equal or unordered, both give `a`.
template <typename T>
SAMESUM_PORTABLE constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
SAMESUM_PORTABLE constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

SAMESUM_PORTABLE int CountOnes(uint64_t bits) {
#if defined(__CUDA_ARCH__)
  return __popcll(bits);
#else
  return __builtin_popcountll(bits);
#endif
}

// The number of bits up to the highest one that is set.
SAMESUM_PORTABLE int BitWidth(uint64_t bits) {
#if defined(__CUDA_ARCH__)
  return 64 - __clzll(bits);
#else
  return bits == 0 ? 0 : 64 - __builtin_clzll(bits);
#endif
}

}  // namespace samesum

#endif  // SAMESUM_BASE_PORTABLE_H_
