// What all kernels are made of: their heading, vector loads, and the tree.

#ifndef SAMESUM_KERNELS_CUDA_COMMON_CUH_
#define SAMESUM_KERNELS_CUDA_COMMON_CUH_

#include <cstdint>
#include <cstring>

#include "kernels/cuda/arguments.h"

// Starts the definition of a kernel of arguments.h. Its parameter is `in`.
#if defined(__CUDACC__)
#define SAMESUM_KERNEL(name)                                                                      \
  extern "C" __global__ void __launch_bounds__(kernel::k##name.threads, kernel::k##name.resident) \
      name(const __grid_constant__ decltype(kernel::k##name)::Arguments in)
#define SAMESUM_UNROLL _Pragma("unroll")
#define SAMESUM_NO_UNROLL _Pragma("unroll 1")
#endif

namespace samesum::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ __forceinline__ int ThreadInBlock() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int64_t BlockInGrid() { return blockIdx.x; }
__device__ __forceinline__ int64_t ThreadInGrid() { return BlockInGrid() * kThreads + threadIdx.x; }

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

// One thread's tree over the leaves that it pushes in order.
template <typename T>
class TreeSum {
 public:
  __device__ void Push(T sum) {
    for (unsigned carry = leaves_++; carry % 2 == 1; carry /= 2) sum = waiting_[--depth_] + sum;
    waiting_[depth_++] = sum;
  }

  __device__ unsigned leaves() const { return leaves_; }

  // Adding -0 changes no number, so it stands for no leaves at all.
  __device__ T Total() const {
    T sum = -T{0};
    for (int level = depth_; level > 0; --level) sum = waiting_[level - 1] + sum;
    return sum;
  }

 private:
  T waiting_[32];
  int depth_ = 0;
  unsigned leaves_ = 0;
};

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
