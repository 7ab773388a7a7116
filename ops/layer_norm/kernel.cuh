#ifndef SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_
#define SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_

#include <cmath>
#include <cstdint>

#include "ops/layer_norm/kernels.h"

namespace samesum::ops {

__device__ __forceinline__ void OnGpu(const LayerNorm& in) {
  const auto n = static_cast<float>(in.n);
  const float* const x = in.x + cuda::BlockInGrid() * in.n;
  float* const y = in.y + cuda::BlockInGrid() * in.n;
  const float mean =
      in.centers() ? cuda::BlockTreeOver(in.n, [&](int64_t i) { return x[i]; }) / n : 0;
  const float variance =
      cuda::BlockTreeOver(in.n, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / n;
  const Standardizer standard{mean, 1 / std::sqrt(variance + in.epsilon)};
  cuda::ForMyElements(in.n, [&](int64_t i) { y[i] = in.Output(standard(x[i]), i); });
  if (cuda::ThreadInBlock() == 0) in.saved[cuda::BlockInGrid()] = standard;
}

__device__ __forceinline__ void OnGpu(const LayerNormGradient& in) {
  const auto n = static_cast<float>(in.n);
  const int64_t line = cuda::BlockInGrid() * in.n;
  const Standardizer standard = in.saved[cuda::BlockInGrid()];
  const auto u = [&](int64_t i) { return standard(in.x[line + i]); };
  const auto g = [&](int64_t i) { return in.dy[line + i] * in.scale[i]; };
  const float mean_g = in.centers ? cuda::BlockTreeOver(in.n, g) / n : 0;
  const float mean_gu = cuda::BlockTreeOver(in.n, [&](int64_t i) { return g(i) * u(i); }) / n;
  cuda::ForMyElements(
      in.n, [&](int64_t i) { in.dx[line + i] = standard.Gradient(u(i), g(i), mean_g, mean_gu); });
}

// Each thread takes one chain of one channel at a time. The tree over grains of the trees over
// their chains is one tree, if each grain is padded with empty chains to a power of two. Those
// change at most the sign of a zero, which the final + (+0) settles.
__device__ __forceinline__ void OnGpu(const ScaleGradients& in) {
  constexpr int kChannels = ScaleGradients::kChannelsInBlock;
  constexpr int kChains = kGpuThreads / kChannels;
  constexpr int kLinesAtOnce = 16;  // Whose loads are under way together.
  __shared__ float sums[2][kChains][kChannels];
  const int column = cuda::ThreadInBlock() % kChannels;
  const int row = cuda::ThreadInBlock() / kChannels;
  const int64_t c = in.mine.begin + cuda::BlockInGrid() * kChannels + column;
  const int64_t grain_lines = Min(in.grain_lines, in.lines);
  const int shift = BitWidth(static_cast<uint32_t>(CeilDiv(grain_lines, kChainLength) - 1));
  const int64_t leaves = CeilDiv(in.lines, grain_lines) << shift;
  TreeSum<float> tree;
  for (int64_t first_leaf = 0; first_leaf < leaves; first_leaf += kChains) {
    const int64_t leaf = first_leaf + row;
    const int64_t grain_begin = (leaf >> shift) * grain_lines;
    int64_t line = grain_begin + (leaf & ((int64_t{1} << shift) - 1)) * kChainLength;
    const int64_t end =
        c < in.mine.end ? Min(line + kChainLength, Min(grain_begin + grain_lines, in.lines)) : 0;
    float products = 0;
    float total = 0;
    for (; line < end; line += kLinesAtOnce) {
      float dy[kLinesAtOnce];
      float u[kLinesAtOnce];
      SAMESUM_UNROLL
      for (int i = 0; i < kLinesAtOnce; ++i) {
        const int64_t own = Min(line + i, end - 1);
        dy[i] = in.dy[own * in.channels + c];
        u[i] = in.saved.At(own, c)(in.x[own * in.channels + c]);
      }
      SAMESUM_UNROLL
      for (int i = 0; i < kLinesAtOnce; ++i) {
        products = line + i < end ? std::fma(dy[i], u[i], products) : products;
        total = line + i < end ? total + dy[i] : total;
      }
    }
    __syncthreads();
    sums[0][row][column] = products;
    sums[1][row][column] = total;
    __syncthreads();
    if (row >= 2) continue;
    for (int step = 1; step < kChains; step *= 2) {
      for (int i = 0; i < kChains; i += 2 * step)
        sums[row][i][column] += sums[row][i + step][column];
    }
    tree.Push(sums[row][0][column]);
  }
  float* const result = row == 0 ? in.scale : row == 1 ? in.bias : nullptr;
  if (result != nullptr && c < in.mine.end) result[c] = tree.Root() + 0.0F;
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LAYER_NORM_KERNEL_CUH_
