// An elementwise operator is one formula, compiled for every device. A formula is a struct with:
//
//   float Value(float x) const;
//   float Gradient(float saved, float dy) const;
//   static constexpr bool kSavesOutput;      Whether `saved` is the output, and not the input.
//
// SAMESUM_ELEMENTWISE(Name) then makes the kernels NameValues and NameGradients.

#ifndef SAMESUM_OPS_ELEMENTWISE_H_
#define SAMESUM_OPS_ELEMENTWISE_H_

#include <cstdint>

#include "kernels/launch.h"

namespace samesum::ops {

template <typename Formula>
struct Map {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  int64_t blocks() const { return CeilDiv(n, 4 * kGpuThreads); }
  SAMESUM_PORTABLE void operator()(int64_t i) const { y[i] = formula.Value(x[i]); }

  Formula formula;
  int64_t n;
  const float* x;
  float* y;  // May be `x`.
};

template <typename Formula>
struct MapGradient {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  int64_t blocks() const { return CeilDiv(n, 4 * kGpuThreads); }
  SAMESUM_PORTABLE void operator()(int64_t i) const { dx[i] = formula.Gradient(saved[i], dy[i]); }

  Formula formula;
  int64_t n;
  const float* saved;
  const float* dy;
  float* dx;  // May be `dy`.
};

#if defined(SAMESUM_GPU_CODE)

template <typename Formula>
__device__ __forceinline__ void OnGpu(const Map<Formula>& in) {
  const cuda::MyQuad mine(in.n);
  if (mine.left <= 0) return;
  mine.Write(cuda::Each([&](float x) { return in.formula.Value(x); }, mine.Of(in.x)), in.y);
}

template <typename Formula>
__device__ __forceinline__ void OnGpu(const MapGradient<Formula>& in) {
  const cuda::MyQuad mine(in.n);
  if (mine.left <= 0) return;
  const auto gradient = [&](float saved, float dy) { return in.formula.Gradient(saved, dy); };
  mine.Write(cuda::Each(gradient, mine.Of(in.saved), mine.Of(in.dy)), in.dx);
}

#else

// The compiler vectorises a formula that has no branch.
#define SAMESUM_LOOP_FOR(name, ...)                               \
  template <typename Kernel>                                      \
  [[gnu::flatten, __VA_ARGS__]] void name(const Kernel in) {      \
    _Pragma("omp simd") for (int64_t i = 0; i < in.n; ++i) in(i); \
  }
#if defined(__x86_64__)
SAMESUM_LOOP_FOR(LoopOnWideVectors, gnu::target("avx512f,avx512vl,avx512dq,avx512bw,fma"))
SAMESUM_LOOP_FOR(LoopOnVectors, gnu::target("avx2,fma"))
#else
SAMESUM_LOOP_FOR(LoopOnWideVectors)
SAMESUM_LOOP_FOR(LoopOnVectors)
#endif
#undef SAMESUM_LOOP_FOR

template <typename Kernel>
requires requires(Kernel in) { in.formula; }
void Vectorised(Target target, const Kernel& in) {
  target == Target::kAvx512 ? LoopOnWideVectors(in) : LoopOnVectors(in);
}

#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SAMESUM_ELEMENTWISE(Formula)               \
  using Formula##Values = Map<Formula>;            \
  using Formula##Gradients = MapGradient<Formula>; \
  SAMESUM_ITEM_KERNEL(Formula##Values)             \
  SAMESUM_ITEM_KERNEL(Formula##Gradients)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ELEMENTWISE_H_
