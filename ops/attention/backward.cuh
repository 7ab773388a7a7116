// Attention's backward pass; see tiles.cuh. Some blocks of threads own keys, and the others
// queries. Each kind computes the probabilities for itself, so that no two blocks add to the same
// gradient.

#ifndef SAMESUM_OPS_ATTENTION_BACKWARD_CUH_
#define SAMESUM_OPS_ATTENTION_BACKWARD_CUH_

#include <cstdint>

#include "ops/attention/tiles.cuh"

namespace samesum::ops {
namespace tiled {

using Trees = TreeSum<Square, Heads::kTreeDepth>[2];

// One head's gradients for the own positions of a meeting, which are keys if `kOwnsKeys`.
template <bool kOwnsKeys>
class GradientsOfHead {
 public:
  __device__ GradientsOfHead(const AttentionGradient& in, int64_t task, const Meeting& meeting,
                             Stage& stage)
      : in_(in), task_(task), meeting_(meeting), stage_(stage) {}

  // Of the queries, or of the keys and then of the values. A chain that a row has no part in adds
  // zeros, which changes at most the sign of a zero.
  __device__ __forceinline__ void Sum(int channel, Trees& trees,
                                      Square (&totals)[kOwnsKeys ? 2 : 1]) const {
    for (auto& tree : trees) tree.Clear();
    for (int block = meeting_.origin; block < meeting_.others.end; block += kChainLength) {
      Square by_slopes{};
      Square by_probabilities{};
      SAMESUM_NO_UNROLL
      for (int first = block; first < block + kChainLength; first += kTile) {
        if (meeting_.others.Meets(first, kTile)) Add(first, channel, by_slopes, by_probabilities);
      }
      trees[0].Push(by_slopes);
      if constexpr (kOwnsKeys) trees[1].Push(by_probabilities);
    }
    SAMESUM_UNROLL
    for (int k = 0; k < (kOwnsKeys ? 2 : 1); ++k) totals[k] = trees[k].Root() + Square{};
  }

 private:
  __device__ Lines OfQueries(const Strided<const float>& tensor) const {
    return {in_.LineOf(tensor, task_, 0), tensor.position_stride};
  }
  __device__ Lines OfKeys(const Strided<const float>& tensor) const {
    return {in_.SharedLineOf(tensor, task_, 0), tensor.position_stride};
  }

  __device__ __forceinline__ void Add(int first, int channel, Square& by_slopes,
                                      Square& by_probabilities) const {
    const auto size = static_cast<int>(in_.size);
    const auto dots = [&](Lines queries, Lines keys) {
      return stage_.Dots(meeting_, kOwnsKeys ? keys : queries, kOwnsKeys ? queries : keys, first,
                         size);
    };
    const int own = meeting_.first + MyRow();
    const int other = first + MyColumn();
    const Drops dropped(in_, task_, kOwnsKeys ? other : own, kOwnsKeys ? own : other);
    Square probabilities = dots(OfQueries(in_.q), OfKeys(in_.k));
    Square slopes = dots(OfQueries(in_.dy), OfKeys(in_.v));
    SAMESUM_UNROLL
    for (int query = 0; query < kQuad; ++query) {
      const int position = (kOwnsKeys ? other : own) + query;
      SavedSoftmax saved{};
      if ((kOwnsKeys ? meeting_.others : meeting_.own).Has(position))
        saved = in_.SavedOf(task_, position);
      SAMESUM_UNROLL
      for (int key = 0; key < kQuad; ++key) {
        float& p = kOwnsKeys ? probabilities[key][query] : probabilities[query][key];
        float& slope = kOwnsKeys ? slopes[key][query] : slopes[query][key];
        p = saved.Probability(p * in_.scale_in_base_two);
        slope = in_.Slope(p, dropped(slope, query, key), saved.along);
        p = dropped(p, query, key);
      }
    }
    const auto add = [&](const Square& weights, Lines lines, Square& sums) {
      stage_.Set(weights, Fetch(lines, first, meeting_.others, channel, size));
      stage_.AddLines(meeting_, first, sums);
    };
    add(slopes, kOwnsKeys ? OfQueries(in_.q) : OfKeys(in_.k), by_slopes);
    if constexpr (kOwnsKeys) add(probabilities, OfQueries(in_.dy), by_probabilities);
  }

  const AttentionGradient& in_;
  const int64_t task_;
  const Meeting& meeting_;
  Stage& stage_;
};

__device__ __forceinline__ void GradientsOfQueries(const AttentionGradient& in, int64_t index,
                                                   Stage& stage, Trees& trees) {
  const Place place(in, index, in.tasks.size(), /*reversed=*/true);
  const int64_t task = in.tasks.begin + place.task;
  const Results dq(in, place, in.LineOf(in.dq, task, 0), in.dq.position_stride);
  dq.ClearPadding(in, task, place.first);
  const auto keys_of = [&](int query) { return in.KeysOf(task, query); };
  ForEachText(in, task, place.first, keys_of, [&](const Meeting& meeting) {
    Square totals[1];
    GradientsOfHead<false>(in, task, meeting, stage).Sum(place.channel, trees, totals);
    SAMESUM_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      if (meeting.seen[i].end > 0) dq.Write(i, totals[0][i]);
    }
  });
}

// A block takes all heads of a group in turn.
__device__ __forceinline__ void GradientsOfKeys(const AttentionGradient& in, int64_t index,
                                                Stage& stage, Trees& trees) {
  const Place place(in, index, in.tasks.size() / in.group, /*reversed=*/false);
  const int64_t task = in.tasks.begin + place.task * in.group;
  const auto results = [&](int k) {
    const Strided<float>& gradient = k == 0 ? in.dk : in.dv;
    return Results(in, place, in.SharedLineOf(gradient, task, 0), gradient.position_stride);
  };
  for (int k = 0; k < 2; ++k) results(k).ClearPadding(in, task, place.first);
  const auto queries_of = [&](int key) { return in.QueriesOf(task, key); };
  ForEachText(in, task, place.first, queries_of, [&](const Meeting& meeting) {
    for (int member = 0; member < in.group; ++member) {
      Square totals[2];
      GradientsOfHead<true>(in, task + member, meeting, stage).Sum(place.channel, trees, totals);
      SAMESUM_UNROLL
      for (int k = 0; k < 2; ++k) {
        const Results out = results(k);
        SAMESUM_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          if (meeting.seen[i].end == 0) continue;
          out.Write(i, (member > 0 ? out.Read(i) : Quad{}) + totals[k][i]);
        }
      }
    }
  });
}

}  // namespace tiled

// The blocks with the most work start first.
__device__ __forceinline__ void OnGpu(const AttentionGradient& in) {
  __shared__ tiled::Stage stage;
  tiled::Trees trees;
  const int64_t of_keys = in.tasks.size() / in.group * in.tiles_of_a_head();
  if (cuda::BlockInGrid() < of_keys) {
    tiled::GradientsOfKeys(in, cuda::BlockInGrid(), stage, trees);
  } else {
    tiled::GradientsOfQueries(in, cuda::BlockInGrid() - of_keys, stage, trees);
  }
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ATTENTION_BACKWARD_CUH_
