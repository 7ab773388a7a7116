// Copies from global to shared memory that a thread need not wait for. The tests have their own for
// a host compiler.
//
// A copy's place holds anything from its start until the thread has awaited its group. Other
// threads see it after a barrier. Before compute capability 8.0, each is a plain load and store.

#ifndef SAMESUM_KERNELS_CUDA_ASYNC_COPIES_CUH_
#define SAMESUM_KERNELS_CUDA_ASYNC_COPIES_CUH_

#include <cstdint>

#if defined(__CUDACC__)
namespace samesum::cuda {

// Both places are aligned to the 4 or 16 bytes. Unless `present`, it reads nothing and writes
// zeros.
template <int kBytes>
__device__ __forceinline__ void StartCopy(void* to, const void* from, bool present) {
  static_assert(kBytes == 4 || kBytes == 16);
#if __CUDA_ARCH__ >= 800
  const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  const uint64_t global = __cvta_generic_to_global(from);
  // Only 16 bytes can go past the first cache.
  if constexpr (kBytes == 16) {
    asm volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
        "  cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(shared),
        "l"(global), "r"(static_cast<uint32_t>(present))
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
        "  cp.async.ca.shared.global [%0], [%1], 4, absent; }" ::"r"(shared),
        "l"(global), "r"(static_cast<uint32_t>(present))
        : "memory");
  }
#else
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(to) = present ? __ldg(static_cast<const uint4*>(from)) : uint4{};
  } else {
    *static_cast<uint32_t*>(to) = present ? __ldg(static_cast<const uint32_t*>(from)) : 0;
  }
#endif
}

// Makes a group of this thread's copies that are in none yet, even if there is no such copy.
__device__ __forceinline__ void GroupCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups but the newest few.
template <int kNewest>
__device__ __forceinline__ void AwaitGroupsBut() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kNewest) : "memory");
#endif
}

}  // namespace samesum::cuda
#endif

#endif  // SAMESUM_KERNELS_CUDA_ASYNC_COPIES_CUH_
