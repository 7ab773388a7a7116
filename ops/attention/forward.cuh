// Attention's forward pass. A block of threads owns queries; see tiles.cuh.

#ifndef SAMESUM_OPS_ATTENTION_FORWARD_CUH_
#define SAMESUM_OPS_ATTENTION_FORWARD_CUH_

#include <cmath>
#include <cstdint>

#include "ops/attention/tiles.cuh"

namespace samesum::ops {
namespace tiled {

// A PartialSoftmax with four columns.
struct SoftmaxOfQuad {
  __device__ __forceinline__ friend SoftmaxOfQuad operator+(const SoftmaxOfQuad& a,
                                                            const SoftmaxOfQuad& b) {
    SoftmaxOfQuad sum;
    SAMESUM_UNROLL
    for (int j = 0; j < kQuad; ++j) {
      const PartialSoftmax one = PartialSoftmax{a.maximum, a.weights, a.values[j]} +
                                 PartialSoftmax{b.maximum, b.weights, b.values[j]};
      sum.maximum = one.maximum;
      sum.weights = one.weights;
      sum.values[j] = one.values;
    }
    return sum;
  }

  float maximum;
  float weights;
  float values[kQuad];
};

// The scores of one block of keys stay in registers until their maximum is known. They move through
// the array like a queue, since only loops that are unrolled could index it.
class ScoreQueue {
 public:
  __device__ __forceinline__ Square Shift(const Square& next) {
    const Square first = squares_[0];
    SAMESUM_UNROLL
    for (int i = 1; i < kTilesInChain; ++i) squares_[i - 1] = squares_[i];
    squares_[kTilesInChain - 1] = next;
    return first;
  }

 private:
  Square squares_[kTilesInChain] = {};
};

// The softmax of each of this thread's rows over the block of keys that starts at `block`.
__device__ __forceinline__ void AttendToBlock(const Attention& in, int64_t task, int channel,
                                              const Meeting& meeting, int block, Stage& stage,
                                              SoftmaxOfQuad (&rows)[kQuad]) {
  constexpr float kLowest = -portable::numeric_limits<float>::infinity();
  const auto size = static_cast<int>(in.size);
  const auto sees = [&](int first, int i, int j) {
    return meeting.seen[i].Has(first + MyColumn() + j);
  };
  ScoreQueue queue;
  Quad maxima{kLowest, kLowest, kLowest, kLowest};
  SAMESUM_NO_UNROLL
  for (int first = block; first < block + kChainLength; first += kTile) {
    Square scores{};
    if (meeting.others.Meets(first, kTile)) {
      scores = stage.Dots(meeting, {in.LineOf(in.q, task, 0), in.q.position_stride},
                          {in.SharedLineOf(in.k, task, 0), in.k.position_stride}, first, size);
      ForEachElement([&](int i, int j) {
        scores[i][j] *= in.scale_in_base_two;
        if (sees(first, i, j)) maxima[i] = Max(maxima[i], scores[i][j]);
      });
    }
    queue.Shift(scores);
  }
  SAMESUM_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    SAMESUM_UNROLL
    for (int distance = 1; distance < kQuadsAcross; distance *= 2)
      maxima[i] = Max(maxima[i], __shfl_xor_sync(cuda::kAllLanes, maxima[i], distance));
    maxima[i] = std::ceil(maxima[i]);
  }

  // Each of four neighbouring threads adds up the weights of one of their rows.
  const int summed = cuda::ThreadInBlock() % kQuad;
  float weights = 0;
  Square values{};
  SAMESUM_NO_UNROLL
  for (int first = block; first < block + kChainLength; first += kTile) {
    Square p = queue.Shift({});
    if (!meeting.others.Meets(first, kTile)) continue;
    const Square lines = Fetch({in.SharedLineOf(in.v, task, 0), in.v.position_stride}, first,
                               meeting.others, channel, size);
    ForEachElement(
        [&](int i, int j) { p[i][j] = sees(first, i, j) ? Exp2(p[i][j] - maxima[i]) : 0; });
    stage.Set(p, lines);
    weights = stage.AddWeights(MyRow() + summed, weights);
    if (in.drops()) {
      const Drops dropped(in, task, meeting.first + MyRow(), first + MyColumn());
      ForEachElement([&](int i, int j) { p[i][j] = dropped(p[i][j], i, j); });
      stage.Set(p, lines);
    }
    stage.AddLines(meeting, first, values);
  }

  SAMESUM_UNROLL
  for (int distance = 0; distance < kQuad; ++distance) {
    const float theirs = __shfl_xor_sync(cuda::kAllLanes, weights, distance);
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (i == (summed ^ distance)) rows[i].weights = theirs;
    }
  }
  ForEachElement([&](int i, int j) {
    rows[i].maximum =
        meeting.seen[i].Meets(block, kChainLength) ? maxima[i] : PartialSoftmax::kNoKeys;
    rows[i].values[j] = values[i][j] + 0.0F;
  });
}

}  // namespace tiled

// Under a causal mask the last queries have the most work, so they start first.
__device__ __forceinline__ void OnGpu(const Attention& in) {
  using namespace tiled;  // NOLINT(google-build-using-namespace)
  __shared__ Stage stage;
  const Place place(in, cuda::BlockInGrid(), in.tasks.size(), /*reversed=*/true);
  const int64_t task = in.tasks.begin + place.task;
  const Results y(in, place, in.LineOf(in.y, task, 0), in.y.position_stride);
  y.ClearPadding(in, task, place.first);
  const auto keys_of = [&](int query) { return in.KeysOf(task, query); };
  ForEachText(in, task, place.first, keys_of, [&](const Meeting& meeting) {
    TreeSum<SoftmaxOfQuad, Heads::kTreeDepth> trees[kQuad];
    for (int block = meeting.origin; block < meeting.others.end; block += kChainLength) {
      SoftmaxOfQuad rows[kQuad] = {};
      AttendToBlock(in, task, place.channel, meeting, block, stage, rows);
      SAMESUM_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        if (block < meeting.seen[i].end) trees[i].Push(rows[i]);
      }
    }
    SAMESUM_NO_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (trees[i].leaves() == 0) continue;
      const SoftmaxOfQuad all = trees[i].Root();
      Quad output;
      SAMESUM_UNROLL
      for (int j = 0; j < kQuad; ++j) output[j] = all.values[j] / all.weights;
      y.Write(i, output);
      if (place.channel + MyColumn() == 0)
        in.SavedOf(task, place.first + MyRow() + i) = {all.maximum, 1 / all.weights};
    }
  });
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_FORWARD_CUH_
