#ifndef SAMESUM_OPS_TOP_K_KERNEL_CUH_
#define SAMESUM_OPS_TOP_K_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/top_k/kernels.h"

namespace samesum::ops {

// A number that is larger for the element that ranks higher, and differs for all in a line.
__device__ inline uint64_t RankKey(float value, int64_t index) {
  const auto bits = BitCast<uint32_t>(value == 0 ? 0.0F : value);
  const uint32_t key = std::isnan(value) ? UINT32_MAX : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  return uint64_t{key} << 32 | ~static_cast<uint32_t>(index);
}

// Finds the k-th key a byte at a time, by counting.
__device__ __forceinline__ void OnGpu(const KeepTopK& in) {
  static_assert(kGpuThreads == 256, "a thread for each value of a byte");
  __shared__ unsigned counts[kGpuThreads];
  const int64_t line = cuda::BlockInGrid() * in.n;
  uint64_t least = 0;
  auto wanted = static_cast<unsigned>(in.k);  // Among the keys that start as `least` does.
  for (int shift = 56;; shift -= 8) {
    counts[cuda::ThreadInBlock()] = 0;
    __syncthreads();
    for (int64_t i = cuda::ThreadInBlock(); i < in.n; i += kGpuThreads) {
      const uint64_t rest = (RankKey(in.x[line + i], i) ^ least) >> shift;
      if (rest < kGpuThreads) atomicAdd(&counts[rest], 1U);
    }
    __syncthreads();
    uint64_t byte = kGpuThreads - 1;
    for (; counts[byte] < wanted; --byte) wanted -= counts[byte];
    least |= byte << shift;
    if (counts[byte] == wanted) break;
    __syncthreads();
  }
  for (int64_t i = cuda::ThreadInBlock(); i < in.n; i += kGpuThreads) {
    in.y[line + i] = RankKey(in.x[line + i], i) >= least ? in.values[line + i] : 0;
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TOP_K_KERNEL_CUH_
