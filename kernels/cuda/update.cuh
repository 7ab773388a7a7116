// The update of all of a model's arrays. It reads each gradient, weight and moment once, writes
// each new value at most once, and hashes all of them on the way.

#ifndef SAMESUM_KERNELS_CUDA_UPDATE_CUH_
#define SAMESUM_KERNELS_CUDA_UPDATE_CUH_

#include <cmath>
#include <cstdint>

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/digest.cuh"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/update_formulas.h"

namespace samesum::cuda {

// The values that a block of threads has. Places count from their first.
class UpdatedValues {
 public:
  __device__ explicit UpdatedValues(const UpdateArguments& in)
      : in_(in),
        block_(in.blocks[in.first_block + BlockInGrid()]),
        array_(in.arrays[block_.array]),
        first_(block_.index * kDigestBlock),
        size_(static_cast<int>(Min(array_.size - first_, int64_t{kDigestBlock}))) {}

  __device__ const UpdatedArray& array() const { return array_; }
  __device__ int size() const { return size_; }

  // Each of these gives zeros past the end.
  __device__ Quad Gradient(int at) const {
    const Quad sums = Load(in_.task.sums + array_.gradient + first_ + at, size_ - at);
    const float divisor = in_.task.DivisorOf(array_);
    return Each([&](float sum) { return sum / divisor; }, sums);
  }

  __device__ void LoadSlots(int at, Quad (&slots)[kMaxSlots]) const {
    SAMESUM_UNROLL
    for (int slot = 0; slot < kMaxSlots; ++slot) {
      const float* const from = array_.frozen() ? in_.task.frozen : in_.task.slots[slot].before;
      slots[slot] = {};
      if (slot < array_.slots) slots[slot] = Load(from + array_.offset + first_ + at, size_ - at);
    }
  }

  __device__ void StoreSlots(int at, const Quad (&slots)[kMaxSlots]) const {
    SAMESUM_UNROLL
    for (int slot = 0; slot < kMaxSlots; ++slot) {
      if (float* const to = in_.task.slots[slot].after; slot < array_.slots && to != nullptr)
        Store(slots[slot], to + (array_.offset + first_ - in_.origin) + at, size_ - at);
    }
  }

 private:
  const UpdateArguments& in_;
  const UpdatedBlock block_;
  const UpdatedArray array_;
  const int64_t first_;
  const int size_;
};

struct ArrayRule {
  // One thread works it out for the block, since many GPUs are slow at binary64.
  __device__ static ArrayRule Of(const UpdateArguments& in, const UpdatedArray& array) {
    __shared__ ArrayRule rule;
    if (ThreadInBlock() == 0) {
      rule = {array.slots, in.clip != nullptr && array.optimized() ? *in.clip : 1,
              in.task.rule.SgdFor(array), in.task.rule.AdamFor(array)};
    }
    __syncthreads();
    return rule;
  }

  __device__ void Apply(const Quad& gradient, Quad (&values)[kMaxSlots]) const {
    // Any finite value can stand in for a statistic's velocity.
    if (slots == 1) values[1] = values[0];
    SAMESUM_UNROLL
    for (int lane = 0; lane < kQuad; ++lane) {
      const float g = gradient[lane] * clip;
      if (slots == 3) {
        formula::Adam(adam, g, values[0][lane], values[1][lane], values[2][lane]);
      } else {
        formula::Sgd(sgd, g, values[0][lane], values[1][lane]);
      }
    }
  }

  int slots;
  float clip;
  SgdRule sgd;
  AdamRule adam;
};

SAMESUM_KERNEL(SumSquares) {
  const UpdatedValues mine(in);
  double sum = 0;
  if (mine.array().optimized()) {
    sum = BlockTree<double>(mine.size(), [&](int64_t at) {
      return Each([](double value) { return value * value; }, mine.Gradient(static_cast<int>(at)));
    });
  }
  if (ThreadInBlock() == 0) in.squares[BlockInGrid()] = sum;
}

SAMESUM_KERNEL(Norm) {
  const auto sum =
      BlockTree<double>(in.n, [&](int64_t at) { return Load(in.squares + at, in.n - at); });
  if (ThreadInBlock() > 0) return;
  const double norm = std::sqrt(sum);
  *in.norm = norm;
  *in.clip = ClipFactor(norm, in.clip_norm);
}

// The values pass through shared memory, where a warp hashes each of the seven arrays.
SAMESUM_KERNEL(Update) {
  constexpr int kBefore = 1;
  constexpr int kAfter = kBefore + kMaxSlots;
  constexpr int kHashed = kAfter + kMaxSlots;
  constexpr int kCarried = Xxh3::kStripe / kQuad;
  static_assert(kHashed <= kThreads / kWarp && kBlockElements % Xxh3::kRound == 0);
  __shared__ Quad staged[kHashed][kCarried + kThreads];

  const UpdatedValues mine(in);
  const UpdatedArray& array = mine.array();
  const ArrayRule rule = ArrayRule::Of(in, array);
  const int warp = ThreadInBlock() / kWarp;
  const int lane = ThreadInBlock() % kWarp;
  const bool hashes = array.frozen()  ? warp == kBefore
                      : warp < kAfter ? warp - kBefore < array.slots
                                      : warp - kAfter < array.slots;
  const auto stage = [&](int index, const Quad& values) {
    staged[index][kCarried + ThreadInBlock()] = values;
  };
  Xxh3 hash(mine.size(), in.secret);
  int counts = 0;
  for (int begin = 0; begin < mine.size(); begin += kBlockElements) {
    const int at = begin + kQuad * ThreadInBlock();
    const auto check = [&](Quad& values) {
      SAMESUM_UNROLL
      for (int i = 0; i < kQuad; ++i) values[i] = at + i < mine.size() ? values[i] : 0;
      counts += CheckQuad(values);
    };
    Quad slots[kMaxSlots];
    mine.LoadSlots(at, slots);
    Quad gradient = array.frozen() ? Quad{} : mine.Gradient(at);
    if (begin > 0) {
      if (hashes && lane < kCarried) staged[warp][lane] = staged[warp][kThreads + lane];
      __syncthreads();  // All have hashed the values before.
    }
    SAMESUM_UNROLL
    for (int slot = 0; slot < kMaxSlots; ++slot) stage(kBefore + slot, slots[slot]);
    if (!array.frozen()) {
      check(gradient);
      stage(0, gradient);
      rule.Apply(gradient, slots);
      SAMESUM_UNROLL
      for (int slot = 0; slot < kMaxSlots; ++slot) {
        if (slot < array.slots) check(slots[slot]);
        stage(kAfter + slot, slots[slot]);
      }
      mine.StoreSlots(at, slots);
    }
    __syncthreads();
    if (hashes) {
      hash.Take(reinterpret_cast<const float*>(&staged[warp][kCarried]), begin,
                Min(begin + kBlockElements, mine.size()));
    }
  }

  BlockFindings& findings = in.findings[BlockInGrid()];
  const uint64_t digest = hashes ? hash.Hash() : 0;
  if (lane == 0 && warp < kHashed) {
    (warp < kBefore  ? findings.gradient
     : warp < kAfter ? findings.before[warp - kBefore]
                     : findings.after[warp - kAfter]) = digest;
  }
  counts = AcrossBlock(counts, [](int a, int b) { return a + b; });
  if (ThreadInBlock() > 0) return;
  findings.nan = counts & 0xFFFF;
  findings.inf = counts >> 16;
}

SAMESUM_KERNEL(RepeatUpdate) {
  const UpdatedValues mine(in);
  if (mine.array().frozen()) return;
  const ArrayRule rule = ArrayRule::Of(in, mine.array());
  for (int at = kQuad * ThreadInBlock(); at < mine.size(); at += kBlockElements) {
    Quad slots[kMaxSlots];
    mine.LoadSlots(at, slots);
    rule.Apply(mine.Gradient(at), slots);
    mine.StoreSlots(at, slots);
  }
}

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_UPDATE_CUH_
