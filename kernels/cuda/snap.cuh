// From a factor of a block16 product to its packed lines.

#ifndef SAMESUM_KERNELS_CUDA_SNAP_CUH_
#define SAMESUM_KERNELS_CUDA_SNAP_CUH_

#include <cmath>

#include "kernels/block16/format.h"
#include "kernels/cuda/async_copies.cuh"
#include "kernels/cuda/patches.cuh"

namespace samesum::cuda {

// A warp for each position. A lane stops at its first value that is not zero.
SAMESUM_KERNEL(FindIdle) {
  const int64_t position = ThreadInGrid() / kWarp;
  if (position >= in.positions) return;
  const float* const line = in.dy + position * in.channels;
  int channel = ThreadInBlock() % kWarp;
  while (channel < in.channels && line[channel] == 0) channel += kWarp;
  int idle = channel >= in.channels ? 1 : 0;
  SAMESUM_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    idle &= __shfl_xor_sync(kAllLanes, idle, distance);
  }
  if (ThreadInBlock() % kWarp == 0) in.idle[position] = static_cast<uint8_t>(idle);
}

// Copies one tap of pixels that are `kApart`, one after the other, without a division for each.
template <bool kMatrix, int kApart>
class Gatherer {
 public:
  __device__ __forceinline__ Gatherer(const Patches& from, int pixel, int tap)
      : pixel_(from.pixels.Split(pixel)),
        step_(from.pixels.Split(kApart)),
        tap_(TapAt(from, tap)) {}

  __device__ __forceinline__ void CopyNext(const Patches& from, float* to, bool present) {
    const Pixel pixel = PixelAt(from, pixel_, present);
    StartCopy<sizeof(float)>(to, pixel.place + tap_.offset, IsInside(from, pixel, tap_));
    pixel_ = from.pixels.Sum(pixel_, step_);
  }

 private:
  Digits pixel_;
  const Digits step_;
  const Tap tap_;
};

template <int kApart>
class Gatherer<true, kApart> {
 public:
  __device__ __forceinline__ Gatherer(const Patches& from, int row, int column)
      : place_(from.images + (row * from.image_size + column)) {}

  __device__ __forceinline__ void CopyNext(const Patches& from, float* to, bool present) {
    StartCopy<sizeof(float)>(to, place_, present);
    place_ += kApart * from.image_size;
  }

 private:
  const float* place_;
};

// A block takes one leaf of a few lines. It gathers them in shared memory, with neighbouring
// threads on neighbouring channels. Then each line has a thread for each chain of its norm.
template <bool kLinesAreTaps, bool kMatrix>
__device__ __forceinline__ void Snap(const SnapArguments& in) {
  using block16::kNormChains;
  using Pair = Pack<float, 2>;
  static_assert(kThreads == kChainLength && kThreads == kSnappedLines * kNormChains);
  // Each line starts two banks after the last.
  __shared__ Pair gathered[kSnappedLines][kChainLength / 2 + 1];
  const auto at = [&](int line, int term) -> float& { return gathered[line][term / 2][term % 2]; };

  const int groups = (in.lines + kSnappedLines - 1) / kSnappedLines;
  const int top = static_cast<int>(blockIdx.x) % groups * kSnappedLines;
  const int leaf = in.first_leaf + static_cast<int>(blockIdx.x) / groups;
  const Chains::Span chain = in.chains.Of(leaf);
  const Chains::Span packed = PackedSpan(in.chains, in.first_leaf, leaf);
  const int terms = packed.end - packed.begin;
  const int first = in.first_line + top;
  const int end = in.first_line + in.lines;

  if constexpr (kLinesAreTaps) {
    const int line = ThreadInBlock() % kSnappedLines;
    const int own = ThreadInBlock() / kSnappedLines;
    const int first_term = in.chains.Of(in.first_leaf).begin;
    Gatherer<kMatrix, kNormChains> gatherer(in.from, chain.begin + own, first + line);
    SAMESUM_UNROLL
    for (int i = 0; i < kChainLength / kNormChains; ++i) {
      const int term = own + i * kNormChains;
      const int pixel = chain.begin + term;
      const bool present = first + line < end && pixel < chain.end &&
                           (in.idle == nullptr || in.idle[pixel - first_term] == 0);
      if (i * kNormChains < terms) gatherer.CopyNext(in.from, &at(line, term), present);
    }
  } else if (const int term = ThreadInBlock(); term < terms) {
    Gatherer<kMatrix, 1> gatherer(in.from, first, chain.begin + term);
    SAMESUM_UNROLL
    for (int line = 0; line < kSnappedLines; ++line) {
      gatherer.CopyNext(in.from, &at(line, term),
                        first + line < end && chain.begin + term < chain.end);
    }
  }
  GroupCopies();
  AwaitGroupsBut<0>();
  __syncthreads();

  // The two lines of a warp are 16 banks apart.
  const int own = ThreadInBlock() % kNormChains;
  const int line = ThreadInBlock() / kWarp + ThreadInBlock() / kNormChains % 2 * kSnappedLines / 2;
  float squares = 0;
  for (int term = own; term < terms; term += kNormChains) {
    squares = std::fma(at(line, term), at(line, term), squares);
  }
  SAMESUM_UNROLL
  for (int distance = 1; distance < kNormChains; distance *= 2) {
    squares += __shfl_xor_sync(kAllLanes, squares, distance);
  }
  if (top + line >= in.lines) return;

  const float unit = block16::UnitOf(squares);
  auto* const to =
      reinterpret_cast<uint32_t*>(in.to.values + (top + line) * in.to.stride + packed.begin);
  for (int pair = own; pair < terms / 2; pair += kNormChains) {
    const Pair values = gathered[line][pair];
    const auto bits = [&](int i) {
      const float x =
          in.dithered != 0 ? block16::Dithered(values[i], 2 * pair + i, unit) : values[i];
      return BitCast<uint32_t>(block16::Snapped(x, unit));
    };
    to[pair] = bits(0) >> 16 | (bits(1) & 0xFFFF0000);
  }
}

// A line for each pixel of the patches, whose terms are its taps.
SAMESUM_KERNEL(SnapPixels) { Snap<false, false>(in); }
// A line for each tap, whose terms are the pixels.
SAMESUM_KERNEL(SnapTaps) { Snap<true, false>(in); }
// The same two, where the patches are the rows of a matrix.
SAMESUM_KERNEL(SnapRows) { Snap<false, true>(in); }
SAMESUM_KERNEL(SnapColumns) { Snap<true, true>(in); }

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_SNAP_CUH_
