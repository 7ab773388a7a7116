// What all kernels are made of: their heading, vector loads, and the tree.

#ifndef SAMESUM_KERNELS_CUDA_COMMON_CUH_
#define SAMESUM_KERNELS_CUDA_COMMON_CUH_

#include <cstdint>
#include <cstring>

#include "kernels/cuda/kernel_list.h"
#include "kernels/running_sums.h"

// Starts the definition of a kernel of kernel_list.h. Its parameter is `in`.
#define SAMESUM_KERNEL(name)                                                         \
  SAMESUM_ENTRY(name, decltype(kernel::k##name)::Arguments, kernel::k##name.threads, \
                kernel::k##name.resident)

#if defined(__CUDACC__)
#define SAMESUM_ENTRY(name, Arguments, threads, resident)         \
  extern "C" __global__ void __launch_bounds__(threads, resident) \
      name(const __grid_constant__ Arguments in)
#define SAMESUM_UNROLL _Pragma("unroll")
#define SAMESUM_NO_UNROLL _Pragma("unroll 1")
#endif

namespace samesum::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int ThreadInBlock() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int64_t BlockInGrid() { return blockIdx.x; }
__device__ __forceinline__ int64_t ThreadInGrid() { return BlockInGrid() * kThreads + threadIdx.x; }

// The same as threadIdx.x and blockIdx.x, but nvcc cannot compute anything from these early. It
// would keep that in registers all through a loop that needs every one.
__device__ __forceinline__ unsigned ThreadFromHereOn() {
  unsigned thread = threadIdx.x;
#if defined(__CUDA_ARCH__)
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
  return thread;
}

__device__ __forceinline__ unsigned BlockFromHereOn() {
  unsigned block = blockIdx.x;
#if defined(__CUDA_ARCH__)
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(block));
#endif
  return block;
}

// Neighbouring values that move in one instruction.
template <typename T, int kSize = kQuad>
struct alignas(sizeof(T) * kSize <= 16 ? sizeof(T) * kSize
               : kSize > 1             ? 16
                                       : alignof(T)) Pack {
  __device__ __forceinline__ T& operator[](int i) { return values[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return values[i]; }

  T values[kSize];
};

using Quad = Pack<float>;

__device__ __forceinline__ Quad operator+(const Quad& a, const Quad& b) {
  return {{a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]}};
}

template <typename Whole>
__device__ __forceinline__ bool IsAlignedFor(const void* place) {
  return reinterpret_cast<uintptr_t>(place) % alignof(Whole) == 0;
}

// The first `left` values at `from`, and zeros after them.
template <typename T, int kSize = kQuad>
__device__ __forceinline__ Pack<T, kSize> Load(const T* from, int64_t left) {
  using Whole = Pack<T, kSize>;
  if (left >= kSize && IsAlignedFor<Whole>(from)) return *reinterpret_cast<const Whole*>(from);
  Whole pack{};
  SAMESUM_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < left) pack[i] = from[i];
  }
  return pack;
}

template <typename T, int kSize>
__device__ __forceinline__ void Store(const Pack<T, kSize>& pack, T* to, int64_t left) {
  if (left >= kSize && IsAlignedFor<Pack<T, kSize>>(to)) {
    *reinterpret_cast<Pack<T, kSize>*>(to) = pack;
    return;
  }
  SAMESUM_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < left) to[i] = pack[i];
  }
}

// Every thread gets the tree of `combine` over the block's values, in the order of the threads.
// Lanes pair up with their nearest neighbours first, so each shuffle is one level of the tree. A
// warp may be `idle` if all its values are the one that changes nothing.
template <typename T, typename Combine>
__device__ T AcrossBlock(T value, Combine combine, bool idle = false) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ T of_warp[kWarps];
  SAMESUM_UNROLL
  for (int distance = 1; distance < kWarp && !idle; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  __syncthreads();  // The last call's values have been read.
  if (ThreadInBlock() % kWarp == 0) of_warp[ThreadInBlock() / kWarp] = value;
  __syncthreads();
  static_assert(kWarps == 8);
  return combine(combine(combine(of_warp[0], of_warp[1]), combine(of_warp[2], of_warp[3])),
                 combine(combine(of_warp[4], of_warp[5]), combine(of_warp[6], of_warp[7])));
}

// The first element of this warp, where this thread's quad starts at `own`.
__device__ __forceinline__ int64_t WarpBegins(int64_t own) {
  return own - kQuad * (ThreadInBlock() % kWarp);
}

// Every thread gets the tree over `n` leaves. `leaves_at(i)` gives those from i to i + 3.
template <typename T, typename Leaves>
__device__ T BlockTree(int64_t n, Leaves leaves_at) {
  TreeSum<T> tree;
  for (int64_t start = 0; start < n; start += kBlockElements) {
    const int64_t i = start + kQuad * ThreadInBlock();
    Pack<T> leaves{};
    if (i < n) leaves = leaves_at(i);
    SAMESUM_UNROLL
    for (int lane = 0; lane < kQuad; ++lane) {
      if (i + lane >= n) leaves[lane] = -T{0};
    }
    tree.Push(AcrossBlock((leaves[0] + leaves[1]) + (leaves[2] + leaves[3]),
                          [](T a, T b) { return a + b; }, WarpBegins(i) >= n));
  }
  return tree.Total();
}

// The same, where `leaf(i)` gives one.
template <typename Leaf>
__device__ float BlockTreeOver(int64_t n, Leaf leaf) {
  return BlockTree<float>(n, [&](int64_t i) {
    Pack<float> leaves{};
    SAMESUM_UNROLL
    for (int lane = 0; lane < kQuad; ++lane) {
      if (i + lane < n) leaves[lane] = leaf(i + lane);
    }
    return leaves;
  });
}

// Calls `visit(i)` for this thread's part of the numbers below `n`, which the block shares.
template <typename Visit>
__device__ __forceinline__ void ForMyElements(int64_t n, Visit visit) {
  for (int64_t i = ThreadInBlock(); i < n; i += kThreads) visit(i);
}

// This thread's elements of arrays of `n`.
struct MyQuad {
  __device__ explicit MyQuad(int64_t n) : first(kQuad * ThreadInGrid()), left(n - first) {}

  __device__ Quad Of(const float* array) const { return Load(array + first, left); }
  __device__ void Write(const Quad& values, float* array) const {
    Store(values, array + first, left);
  }

  int64_t first;
  int64_t left;
};

// This block's elements, where each line of `n` is cut into parts of `part`.
__device__ inline Range MyPart(int64_t n, int64_t part) {
  const int64_t parts = CeilDiv(n, part);
  const int64_t line = BlockInGrid() / parts * n;
  const int64_t first = BlockInGrid() % parts * part;
  return {line + first, line + Min(first + part, n)};
}

// The pack of `function(a[lane], more[lane]...)`.
template <typename Function, typename T, int kSize, typename... More>
__device__ __forceinline__ auto Each(Function function, const Pack<T, kSize>& a,
                                     const More&... more) {
  Pack<decltype(function(a[0], more[0]...)), kSize> result;
  SAMESUM_UNROLL
  for (int lane = 0; lane < kSize; ++lane) result[lane] = function(a[lane], more[lane]...);
  return result;
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_COMMON_CUH_
