// How an operator's kernels reach every device.
//
// A kernel is a struct of its arguments, in the operator's kernels.h, followed by one of these:
//
//   SAMESUM_ITEM_KERNEL(Name)    The struct has items(), and an operator()(item) for each. That is
//                                its reference, and on a GPU each item gets a thread.
//   SAMESUM_BLOCK_KERNEL(Name)   reference.cc defines Reference(const Name&), and kernel.cuh
//   defines
//                                OnGpu(const Name&), which runs in the struct's blocks() blocks.
//
// With SAMESUM_VECTORISED(Name) too, simd-inl.h defines Run(const Name&) for processors with
// vectors. Without it they run the reference. The compiler or the linker names a definition that is
// missing.

#ifndef SAMESUM_KERNELS_LAUNCH_H_
#define SAMESUM_KERNELS_LAUNCH_H_

#include <cstdint>

#include "base/range.h"

#if defined(SAMESUM_GPU_CODE)
#include "kernels/cuda/common.cuh"
#else
#include "kernels/device.h"
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(SAMESUM_GPU_CODE)

#define SAMESUM_ITEM_KERNEL(Name)                                                          \
  namespace entry {                                                                        \
  SAMESUM_ENTRY(Name, ::samesum::ops::Name, ::samesum::ops::kGpuThreads, 1) { OnGpu(in); } \
  }
#define SAMESUM_BLOCK_KERNEL(Name)                       \
  __device__ __forceinline__ void OnGpu(const Name& in); \
  SAMESUM_ITEM_KERNEL(Name)
#define SAMESUM_VECTORISED(Name)

#else

#define SAMESUM_ITEM_KERNEL(Name) \
  constexpr const char* NameOf(const Name&) { return #Name; }
#define SAMESUM_BLOCK_KERNEL(Name) \
  void Reference(const Name& in);  \
  SAMESUM_ITEM_KERNEL(Name)

// The namespaces are Highway's.
#if defined(__x86_64__)
#define SAMESUM_VECTORISED(Name)                                   \
  namespace N_AVX2 {                                               \
  void Run(const Name& in);                                        \
  }                                                                \
  namespace N_AVX3 {                                               \
  void Run(const Name& in);                                        \
  }                                                                \
  inline void Vectorised(Target target, const Name& in) {          \
    target == Target::kAvx512 ? N_AVX3::Run(in) : N_AVX2::Run(in); \
  }
#else
#define SAMESUM_VECTORISED(Name) \
  namespace N_NEON {             \
  void Run(const Name& in);      \
  }                              \
  inline void Vectorised(Target, const Name& in) { N_NEON::Run(in); }
#endif

#endif
// NOLINTEND(bugprone-macro-parentheses)

namespace samesum {
class Device;
namespace simd {
struct TileKernels;
}
}  // namespace samesum

namespace samesum::ops {

// In a block.
inline constexpr int kGpuThreads = 256;

#if defined(SAMESUM_GPU_CODE)

static_assert(kGpuThreads == cuda::kThreads);

template <typename Kernel>
__device__ __forceinline__ void OnGpu(const Kernel& in) {
  if (cuda::ThreadInGrid() < in.items()) in(cuda::ThreadInGrid());
}

#else

template <typename Kernel>
requires requires(Kernel in) { in(int64_t{0}); }
void Reference(const Kernel& in) {
  for (int64_t item = 0; item < in.items(); ++item) in(item);
}

// Like a device's own kernels, it may only be queued.
template <typename Kernel>
void Launch(const Device& device, const Kernel& in) {
  if (device.target() == Target::kCuda) {
    Kernel copy = in;
    const std::span<const std::byte> bytes = BytesOfArguments(copy);
    if constexpr (requires { in.blocks(); }) {
      return device.LaunchOnGpu(NameOf(in), in.blocks(), bytes);
    } else {
      return device.LaunchOnGpu(NameOf(in), CeilDiv(in.items(), kGpuThreads), bytes);
    }
  }
  if constexpr (requires { Vectorised(device.target(), in); }) {
    if (device.target() != Target::kReference) return Vectorised(device.target(), in);
  }
  Reference(in);
}

#endif

}  // namespace samesum::ops

#endif  // SAMESUM_KERNELS_LAUNCH_H_
