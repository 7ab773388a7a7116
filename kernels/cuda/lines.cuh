// Kernels in which a block works along one line of values: sums, losses, norms and top-k.

#ifndef SAMESUM_KERNELS_CUDA_LINES_CUH_
#define SAMESUM_KERNELS_CUDA_LINES_CUH_

#include <cmath>

#include "kernels/cuda/common.cuh"
#include "kernels/formulas.h"

namespace samesum::cuda {

// This block's elements, where each line is cut into parts.
__device__ inline Range MyPart(const LineArguments& in) {
  const int64_t parts = CeilDiv(in.n, in.part);
  const int64_t line = BlockInGrid() / parts * in.n;
  const int64_t first = BlockInGrid() % parts * in.part;
  return {line + first, line + Min(first + in.part, in.n)};
}

SAMESUM_KERNEL(SumLines) {
  const Range part = MyPart(in);
  const auto sum = BlockTree<float>(
      part.size(), [&](int64_t i) { return Load(in.x + part.begin + i, part.size() - i); });
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = sum / in.divisor;
}

// Every loss but softmax. `other` is the targets, and `y` the derivative.
SAMESUM_KERNEL(LossTerms) {
  const Range part = MyPart(in);
  const float divisor = formula::LossDivisor(in.loss, in.n);
  const auto sum = BlockTree<float>(part.size(), [&](int64_t i) {
    const int64_t left = part.size() - i;
    const Quad x = Load(in.x + part.begin + i, left);
    const Quad t = Load(in.other + part.begin + i, left);
    Store(Each([&](float a, float b) { return formula::LossSlope(in.loss, a, b, divisor); }, x, t),
          in.y + part.begin + i, left);
    return Each([&](float a, float b) { return formula::LossTerm(in.loss, a, b); }, x, t);
  });
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = sum / in.divisor;
}

SAMESUM_KERNEL(SoftmaxLoss) {
  const float* const x = in.x + BlockInGrid() * in.n;
  const auto label = static_cast<int64_t>(in.other[BlockInGrid()]);
  // Threads may differ on the sign of a largest zero, which changes no result.
  const auto larger = [](float a, float b) { return formula::RanksAbove(b, a) ? b : a; };
  float largest = x[0];
  for (int64_t i = ThreadInBlock(); i < in.n; i += kThreads) largest = larger(largest, x[i]);
  largest = AcrossBlock(largest, larger);

  const auto s = BlockTree<float>(in.n, [&](int64_t i) {
    return Each([&](float value) { return Exp(value - largest); }, Load(x + i, in.n - i));
  });
  for (int64_t i = ThreadInBlock(); i < in.n; i += kThreads) {
    in.y[BlockInGrid() * in.n + i] = formula::SoftmaxSlope(x[i] - largest, s, i == label);
  }
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = formula::SoftmaxLoss(x[label] - largest, s);
}

__device__ inline float TreeOfProducts(int64_t n, const float* a, const float* b) {
  return BlockTree<float>(n, [&](int64_t i) {
    return Each([](float p, float q) { return p * q; }, Load(a + i, n - i), Load(b + i, n - i));
  });
}

SAMESUM_KERNEL(Normalize) {
  const int64_t line = BlockInGrid() * in.n;
  const float norm = std::sqrt(TreeOfProducts(in.n, in.x + line, in.x + line));
  for (int64_t i = line + ThreadInBlock(); i < line + in.n; i += kThreads) in.y[i] = in.x[i] / norm;
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = norm;
}

// `x` is the unit vectors, and `other` their norms.
SAMESUM_KERNEL(NormalizeGradient) {
  const int64_t line = BlockInGrid() * in.n;
  const float along = TreeOfProducts(in.n, in.y + line, in.x + line);
  for (int64_t i = line + ThreadInBlock(); i < line + in.n; i += kThreads) {
    in.y[i] = formula::Across(in.y[i], along, in.x[i]) / in.other[BlockInGrid()];
  }
}

SAMESUM_KERNEL(SumSquares) {
  const float* const x = in.x + BlockInGrid() * kDigestBlock;
  const int64_t n = Min(in.n - BlockInGrid() * kDigestBlock, int64_t{kDigestBlock});
  const auto sum = BlockTree<double>(n, [&](int64_t i) {
    return Each([](double value) { return value * value; }, Load(x + i, n - i));
  });
  if (ThreadInBlock() == 0) in.sums[BlockInGrid()] = sum;
}

// A number that is larger for the element that ranks higher, and differs for all in a line.
__device__ inline uint64_t RankKey(float value, int64_t index) {
  const auto bits = BitCast<uint32_t>(value == 0 ? 0.0F : value);
  const uint32_t key = std::isnan(value) ? UINT32_MAX : bits >> 31 != 0 ? ~bits : bits | 1U << 31;
  return uint64_t{key} << 32 | ~static_cast<uint32_t>(index);
}

// Finds the k-th key a byte at a time, by counting. `other` is the values.
SAMESUM_KERNEL(KeepTopK) {
  static_assert(kThreads == 256, "a thread for each value of a byte");
  __shared__ unsigned counts[kThreads];
  const int64_t line = BlockInGrid() * in.n;
  uint64_t least = 0;
  auto wanted = static_cast<unsigned>(in.k);  // Among the keys that start as `least` does.
  for (int shift = 56;; shift -= 8) {
    counts[ThreadInBlock()] = 0;
    __syncthreads();
    for (int64_t i = ThreadInBlock(); i < in.n; i += kThreads) {
      const uint64_t rest = (RankKey(in.x[line + i], i) ^ least) >> shift;
      if (rest < kThreads) atomicAdd(&counts[rest], 1U);
    }
    __syncthreads();
    uint64_t byte = kThreads - 1;
    for (; counts[byte] < wanted; --byte) wanted -= counts[byte];
    least |= byte << shift;
    if (counts[byte] == wanted) break;
    __syncthreads();
  }
  for (int64_t i = ThreadInBlock(); i < in.n; i += kThreads) {
    in.y[line + i] = RankKey(in.x[line + i], i) >= least ? in.other[line + i] : 0;
  }
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_LINES_CUH_
