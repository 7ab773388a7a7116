// The few words of CUDA C++ that the kernels use, for a host compiler. Include this before them.

#ifndef SAMESUM_TESTS_EMULATION_DIALECT_H_
#define SAMESUM_TESTS_EMULATION_DIALECT_H_

#include <bit>
#include <cstdint>
#include <cstring>

#include "tests/emulation/grid.h"
#include "tests/emulation/tensor_core.h"

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define __device__
#define __forceinline__ inline
// One block runs at a time in the process, and AddressSanitizer guards statics.
#define __shared__ static
#define SAMESUM_UNROLL
#define SAMESUM_NO_UNROLL

#define SAMESUM_ENTRY(name, Arguments, threads, resident)                    \
  static void name(const Arguments& in);                                     \
  const bool k##name##IsKnown = ::emulation::Register(#name, threads, name); \
  static void name(const Arguments& in)

using emulation::blockIdx;
using emulation::gridDim;
using emulation::threadIdx;

inline void __syncthreads() { emulation::Barrier(); }

template <typename T>
T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = emulation::Shuffle(lanes, bits, threadIdx.x ^ distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <typename T>
void atomicAdd(T* place, T value) {
  *place += value;
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t{a} * b >> 64; }
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

// Those of kernels/cuda/async_copies.cuh.
template <int kBytes>
void StartCopy(void* to, const void* from, bool present) {
  if ((std::bit_cast<uintptr_t>(to) | (present ? std::bit_cast<uintptr_t>(from) : 0)) % kBytes != 0)
    emulation::Misuse("a copy is misaligned");
  emulation::OwnCopies().Start(to, present ? from : nullptr, kBytes);
}

inline void GroupCopies() { emulation::OwnCopies().Group(); }

template <int kNewest>
void AwaitGroupsBut() {
  emulation::OwnCopies().AwaitGroupsBut(kNewest);
}

// Those of kernels/cuda/tensor_cores.cuh.
inline void LoadMatrices(uint32_t (&words)[4], const void* row) {
  struct Load {
    uint32_t* words;
    const void* row;
  } own{words, row};
  emulation::AsOneWarp(&own, [](std::span<void* const> lanes) {
    const auto of = [&](int lane) { return static_cast<const Load*>(lanes[lane]); };
    emulation::MatrixRows rows{};
    for (int lane = 0; lane < std::ssize(rows); ++lane) rows[lane] = of(lane)->row;
    for (int lane = 0; lane < std::ssize(rows); ++lane) {
      for (int i = 0; i < 4; ++i) of(lane)->words[i] = emulation::LoadedWord(rows, lane, i);
    }
  });
}

inline void MultiplyFragments(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  emulation::Fragments own{
      {a[0], a[1], a[2], a[3]}, {b0, b1}, {sums[0], sums[1], sums[2], sums[3]}};
  emulation::AsOneWarp(&own, [](std::span<void* const> lanes) {
    emulation::WarpFragments warp{};
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      warp[lane] = static_cast<emulation::Fragments*>(lanes[lane]);
    }
    emulation::TensorCore::OfSettings().Multiply(warp);
  });
  std::memcpy(sums, own.sums, sizeof sums);
}

#endif  // SAMESUM_TESTS_EMULATION_DIALECT_H_
