// Element-wise reductions of arrays: the GPU's Reducer::Fold, on the same rules.

#ifndef SAMESUM_KERNELS_CUDA_FOLD_CUH_
#define SAMESUM_KERNELS_CUDA_FOLD_CUH_

#include <cstddef>

#include "kernels/cuda/common.cuh"

namespace samesum::cuda {

// `left` elements at `from`, which may have any alignment.
template <typename T, int kSize>
__device__ __forceinline__ Pack<T, kSize> LoadBytes(const std::byte* from, int64_t left) {
  if (IsAlignedFor<T>(from)) return Load<T, kSize>(reinterpret_cast<const T*>(from), left);
  Pack<T, kSize> pack{};
  SAMESUM_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < left) memcpy(&pack[i], from + i * sizeof(T), sizeof(T));
  }
  return pack;
}

template <typename T, int kSize>
__device__ __forceinline__ void StoreBytes(const Pack<T, kSize>& pack, std::byte* to,
                                           int64_t left) {
  if (IsAlignedFor<T>(to)) return Store(pack, reinterpret_cast<T*>(to), left);
  SAMESUM_UNROLL
  for (int i = 0; i < kSize; ++i) {
    if (i < left) memcpy(to + i * sizeof(T), &pack[i], sizeof(T));
  }
}

// A thread's stack of partial results, each of `kSize` elements. Its top is in registers.
template <typename Rule, int kSize>
class Partials {
 public:
  using Wide = typename Rule::Wide;

  // Where the order is free, nothing needs to lie under the top.
  using Under = Pack<Wide, kSize>[Rule::kOrderFree ? 1 : 32];

  __device__ __forceinline__ explicit Partials(Under& under) : under_(under) {}

  __device__ __forceinline__ void Push(const Pack<Wide, kSize>& next, int merges) {
    const auto combine = [](const Wide& a, const Wide& b) { return Rule::Combine(a, b); };
    if constexpr (Rule::kOrderFree) merges = depth_;
    if (merges == 0 && depth_ > 0) under_[depth_ - 1] = top_;
    top_ = merges == 0 ? next : Each(combine, top_, next);
    if constexpr (!Rule::kOrderFree) {
      SAMESUM_NO_UNROLL
      for (int merge = 1; merge < merges; ++merge) {
        top_ = Each(combine, under_[depth_ - 1 - merge], top_);
      }
    }
    depth_ += 1 - merges;
  }

  __device__ __forceinline__ void Write(const FoldArguments& in, int64_t first) const {
    if (in.leaves == 0) return StoreBytes(top_, in.out + first * sizeof(Wide), in.n - first);
    StoreBytes(Each([&](const Wide& x) { return Rule::Finish(x, in.leaves); }, top_),
               in.out + first * sizeof(typename Rule::Element), in.n - first);
  }

 private:
  Pack<Wide, kSize> top_{};
  Under& under_;
  int depth_ = 0;
};

template <typename Rule, int kSize>
__device__ __forceinline__ void FoldElements(const FoldArguments& in) {
  using Element = typename Rule::Element;
  using Wide = typename Rule::Wide;
  const int64_t first = kSize * ThreadInGrid();
  const int64_t left = in.n - first;
  if (left <= 0) return;
  typename Partials<Rule, kSize>::Under under;
  Partials<Rule, kSize> partials(under);
  for (int index = 0; index < in.count; ++index) {
    const Term term = in.stored != nullptr ? in.stored[index] : in.terms[index];
    SAMESUM_NO_UNROLL
    for (int64_t leaf = 0; leaf < term.leaves; ++leaf) {
      const std::byte* const data = term.data + leaf * term.stride;
      partials.Push(term.wide
                        ? LoadBytes<Wide, kSize>(data + first * sizeof(Wide), left)
                        : Each([](Element x) { return Rule::Widen(x); },
                               LoadBytes<Element, kSize>(data + first * sizeof(Element), left)),
                    MergesAfter(leaf, term.leaves) + (leaf + 1 == term.leaves ? term.merges : 0));
    }
  }
  partials.Write(in, first);
}

SAMESUM_KERNEL(StoreTerms) {
  if (ThreadInBlock() < in.count) in.stored[ThreadInBlock()] = in.terms[ThreadInBlock()];
}

// The sum that steps need: a few arrays of floats, each one term. Four loads are under way at once,
// which it takes to keep the memory busy.
SAMESUM_KERNEL(FoldFloatSum) {
  constexpr int kAtOnce = 4;
  const int64_t first = kQuad * ThreadInGrid();
  if (first >= in.n) return;
  using Sums = Partials<FloatRule<float, Op::kSum>, kQuad>;
  Sums::Under under;
  Sums partials(under);
  SAMESUM_NO_UNROLL
  for (int index = 0; index < in.count; index += kAtOnce) {
    Quad next[kAtOnce];
    SAMESUM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (index + i >= in.count) break;
      next[i] =
          Load(reinterpret_cast<const float*>(in.terms[index + i].data) + first, in.n - first);
    }
    SAMESUM_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (index + i < in.count) partials.Push(next[i], in.terms[index + i].merges);
    }
  }
  partials.Write(in, first);
}

// Two more kernels, since each has the registers of its most demanding rule.
SAMESUM_KERNEL(FoldExactSum) {
  VisitRule(in.type, in.op, [&]<typename Rule>(Rule) {
    if constexpr (sizeof(typename Rule::Wide) > sizeof(double)) FoldElements<Rule, 1>(in);
  });
}

SAMESUM_KERNEL(FoldAny) {
  VisitRule(in.type, in.op, [&]<typename Rule>(Rule) {
    if constexpr (sizeof(typename Rule::Wide) <= sizeof(double)) FoldElements<Rule, kQuad>(in);
  });
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_FOLD_CUH_
