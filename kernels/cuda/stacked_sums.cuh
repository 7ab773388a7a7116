// A thread's sums, and the tree over their chains.

#ifndef SAMESUM_KERNELS_CUDA_STACKED_SUMS_CUH_
#define SAMESUM_KERNELS_CUDA_STACKED_SUMS_CUH_

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// The current chain's sums are in registers, as rows of quads. For each bit that is set in the
// number of earlier chains, the sums of a subtree wait at that level. The lowest `kHeld` levels are
// registers too, and each halves the traffic to the others, which are on the block's stack.
template <int kDown, int kAcross, int kHeld, int kCrew>
class StackedSums {
 public:
  __device__ __forceinline__ void Clear() {
    ForEachQuad([](Quad& sum, int, int) { sum = {}; });
  }

  // After the `last` leaf of a piece, the current sums are its tree.
  template <int kHeight = 0>
  __device__ __forceinline__ void EndChain(const Result& result, int leaf, bool last) {
    if constexpr (kHeight == kHeld) {
      EndOnStack(result, leaf, last);
    } else {
      if (leaf % 2 == 1)
        ForEachQuad([&](Quad& sum, int i, int j) { sum = held_[kHeight][i][j] + sum; });
      // Unless they are to wait here, the next sums to come will not look.
      ForEachQuad([&](Quad& sum, int i, int j) { held_[kHeight][i][j] = sum; });
      if (leaf % 2 == 1 || last) EndChain<kHeight + 1>(result, leaf / 2, last);
    }
  }

  template <typename Use>
  __device__ __forceinline__ void ForEachQuad(Use use) {
    SAMESUM_UNROLL
    for (int i = 0; i < kDown; ++i) {
      SAMESUM_UNROLL
      for (int j = 0; j < kAcross; ++j) use(sums_[i][j], i, j);
    }
  }

  __device__ __forceinline__ Quad& At(int i, int j) { return sums_[i][j]; }

 private:
  static constexpr int kLevel = kDown * kAcross * kCrew;

  __device__ __forceinline__ static int Slot(int i, int j) { return (i * kAcross + j) * kCrew; }

  __device__ __forceinline__ void EndOnStack(const Result& result, int leaf, bool last) {
    const unsigned own = BlockFromHereOn() * result.depth * kLevel + ThreadFromHereOn();
    Quad* level = reinterpret_cast<Quad*>(result.stacks) + own;
    SAMESUM_NO_UNROLL
    for (; last ? leaf > 0 : leaf % 2 == 1; leaf /= 2, level += kLevel) {
      if (leaf % 2 == 0) continue;
      ForEachQuad([&](Quad& sum, int i, int j) {
        const Quad left = level[Slot(i, j)];
        sum = left + sum;
      });
    }
    if (!last) ForEachQuad([&](Quad& sum, int i, int j) { level[Slot(i, j)] = sum; });
  }

  Quad sums_[kDown][kAcross];
  Quad held_[kHeld > 0 ? kHeld : 1][kDown][kAcross] = {};
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_STACKED_SUMS_CUH_
