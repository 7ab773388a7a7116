// Kernels in which each thread takes four neighbouring elements, and needs no others.

#ifndef SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_
#define SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_

#include <cmath>

#include "kernels/cuda/common.cuh"
#include "kernels/formulas.h"
#include "kernels/random.h"

namespace samesum::cuda {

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

// y = function(x), or function(x, other).
template <typename Function, typename... Arrays>
__device__ __forceinline__ void Map(const MapArguments& in, Function function, Arrays... arrays) {
  const MyQuad mine(in.n);
  if (mine.left > 0) mine.Write(Each(function, mine.Of(arrays)...), in.y);
}

// Apart from Apply, whose binary64 series would cost it the registers that hide memory's latency.
SAMESUM_KERNEL(ApplyGate) {
  Map(
      in, [&](float x) { return formula::Gate(in.activation, x, x); }, in.x);
}

SAMESUM_KERNEL(Apply) {
  Map(
      in, [&](float x) { return formula::Evaluate(in.activation, x); }, in.x);
}

SAMESUM_KERNEL(ApplyGradient) {
  Map(
      in, [&](float saved, float dy) { return formula::Gradient(in.activation, saved, dy); }, in.x,
      in.other);
}

SAMESUM_KERNEL(Divide) {
  Map(
      in, [&](float x) { return x / in.operand; }, in.x);
}

SAMESUM_KERNEL(Multiply) {
  Map(
      in, [&](float x) { return x * in.operand; }, in.x);
}

SAMESUM_KERNEL(Sgd) {
  const MyQuad mine(in.n);
  if (mine.left <= 0) return;
  const Quad g = mine.Of(in.gradient);
  Quad w = mine.Of(in.w.before);
  Quad v = mine.Of(in.v.before);
  SAMESUM_UNROLL
  for (int lane = 0; lane < kQuad; ++lane) formula::Sgd(in.sgd, g[lane], w[lane], v[lane]);
  mine.Write(w, in.w.after);
  mine.Write(v, in.v.after);
}

SAMESUM_KERNEL(Adam) {
  const MyQuad mine(in.n);
  if (mine.left <= 0) return;
  const Quad g = mine.Of(in.gradient);
  Quad w = mine.Of(in.w.before);
  Quad m = mine.Of(in.m.before);
  Quad v = mine.Of(in.v.before);
  SAMESUM_UNROLL
  for (int lane = 0; lane < kQuad; ++lane)
    formula::Adam(in.adam, g[lane], w[lane], m[lane], v[lane]);
  mine.Write(w, in.w.after);
  mine.Write(m, in.m.after);
  mine.Write(v, in.v.after);
}

SAMESUM_KERNEL(Check) {
  const MyQuad mine(in.n);
  Quad x = mine.Of(in.x);
  // NaNs in the lower half, infinities in the upper.
  int counts = 0;
  SAMESUM_UNROLL
  for (int lane = 0; lane < kQuad; ++lane) {
    counts += std::isnan(x[lane]) ? 1 : std::isinf(x[lane]) ? 1 << 16 : 0;
    if (std::isnan(x[lane])) x[lane] = kCanonicalNan;
  }
  if (counts != 0) mine.Write(x, in.x);
  counts = AcrossBlock(
      counts, [](int a, int b) { return a + b; }, WarpBegins(mine.first) >= in.n);
  if (counts == 0 || ThreadInBlock() > 0) return;
  // Whole numbers, so the order of the blocks is free.
  using Count = unsigned long long;
  atomicAdd(reinterpret_cast<Count*>(&in.counts->nan), static_cast<Count>(counts & 0xFFFF));
  atomicAdd(reinterpret_cast<Count*>(&in.counts->inf), static_cast<Count>(counts >> 16));
}

// A thread for each random block, which decides four elements.
SAMESUM_KERNEL(Dropout) {
  const int64_t first = kQuad * ThreadInGrid() - static_cast<int64_t>(in.first % kQuad);
  if (first >= in.n) return;
  const PhiloxBlock bits = in.address.At(in.first / kQuad + ThreadInGrid());
  const auto decide = [&](float x, uint32_t draw) {
    return formula::Dropout(x, Uniform(draw), in.rate, in.scale);
  };
  const Pack<uint32_t> draws = {bits[0], bits[1], bits[2], bits[3]};
  if (first >= 0) {
    Store(Each(decide, Load(in.x + first, in.n - first), draws), in.y + first, in.n - first);
    return;
  }
  SAMESUM_UNROLL
  for (int lane = 0; lane < kQuad; ++lane) {
    const int64_t i = first + lane;
    if (i >= 0 && i < in.n) in.y[i] = decide(in.x[i], draws[lane]);
  }
}

SAMESUM_KERNEL(RandomBlocks) {
  if (ThreadInGrid() < in.n) in.blocks[ThreadInGrid()] = in.address.At(in.first + ThreadInGrid());
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_ELEMENTWISE_CUH_
