// The few words of CUDA C++ that the kernels use, for a host compiler. Include this before them.

#ifndef SAMESUM_TESTS_EMULATION_DIALECT_H_
#define SAMESUM_TESTS_EMULATION_DIALECT_H_

#include <bit>
#include <cstdint>
#include <cstring>

#include "tests/emulation/grid.h"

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

#endif  // SAMESUM_TESTS_EMULATION_DIALECT_H_
