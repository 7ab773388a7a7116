#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/reference/sums.h"
#include "ops/attention/kernels.h"

namespace samesum::ops {
namespace {

// Writes the output of a query that sees some key. `dropped(p, key)` is the dropout.
SavedSoftmax Attend(const Query& query, absl::FunctionRef<float(float, int64_t)> dropped,
                    float* y) {
  std::vector<TreeSum<PartialSoftmax>> trees(query.size);
  for (int64_t first = query.origin; first < query.keys.end; first += kChainLength) {
    const Range keys = query.keys.Within({first, first + kChainLength});
    if (keys.empty()) {
      for (TreeSum<PartialSoftmax>& tree : trees) tree.Push({PartialSoftmax::kNoKeys, 0, 0});
      continue;
    }
    std::vector<float> p(keys.size());
    float maximum = -std::numeric_limits<float>::infinity();
    for (int64_t i = 0; i < keys.size(); ++i)
      maximum = Max(maximum, p[i] = query.Score(keys.begin + i));
    maximum = std::ceil(maximum);
    float weights = 0;
    for (int64_t i = 0; i < keys.size(); ++i) {
      weights += p[i] = Exp2(p[i] - maximum);
      p[i] = dropped(p[i], keys.begin + i);
    }
    for (int64_t d = 0; d < query.size; ++d) {
      const auto term = [&](int64_t i) {
        return reference::Term{p[i], query.v[(keys.begin + i) * query.value_stride + d]};
      };
      trees[d].Push({maximum, weights, reference::Dot(keys.size(), term)});
    }
  }
  for (int64_t d = 0; d < query.size; ++d) y[d] = trees[d].Root().values / trees[d].Root().weights;
  return {trees[0].Root().maximum, 1 / trees[0].Root().weights};
}

struct Pair {
  float probability;  // After dropout.
  float slope;        // The gradient of the dot of the query and the key.
};

Pair PairOf(const AttentionGradient& in, int64_t task, int64_t query, int64_t key) {
  const float p = in.SavedOf(task, query).Probability(in.QueryAt(task, query).Score(key));
  const float gradient =
      ShortDot(in.size, in.LineOf(in.dy, task, query), in.SharedLineOf(in.v, task, key));
  return {in.Dropped(p, task, query, key),
          in.Slope(p, in.Dropped(gradient, task, query, key), in.Along(task, query))};
}

}  // namespace

void Reference(const Attention& in) {
  for (int64_t task = in.tasks.begin; task < in.tasks.end; ++task) {
    for (int64_t query = 0; query < in.length; ++query) {
      float* const y = in.LineOf(in.y, task, query);
      std::fill_n(y, in.size, 0.0F);
      if (in.KeysOf(task, query).empty()) continue;
      const auto dropped = [&](float p, int64_t key) { return in.Dropped(p, task, query, key); };
      in.SavedOf(task, query) = Attend(in.QueryAt(task, query), dropped, y);
    }
  }
}

void Reference(const CachedAttention& in) {
  for (int64_t task = in.tasks.begin; task < in.tasks.end; ++task) {
    for (int64_t member = 0; member < in.group; ++member) {
      Attend(
          in.QueryAt(task, member), [](float p, int64_t) { return p; },
          in.LineOf(in.y, task, member));
    }
  }
}

void Reference(const AttentionGradient& in) {
  std::vector<Pair> pairs(in.length);
  for (int64_t task = in.tasks.begin; task < in.tasks.end; ++task) {
    for (int64_t at = 0; at < in.length; ++at) {
      const Range text = in.TextOf(task, at);
      // The dot over the positions from the text's first up to `seen.end`. Those before `seen` keep
      // their places.
      const auto sum = [&](float* out, bool adds, Range seen, float Pair::*weight,
                           const float* lines, int64_t stride) {
        for (int64_t d = 0; d < in.size; ++d) {
          const float dot =
              text.empty() ? 0 : reference::Dot(seen.end - text.begin, [&](int64_t i) {
                const int64_t other = text.begin + i;
                return other < seen.begin
                           ? reference::Term{}
                           : reference::Term{pairs[other].*weight, lines[other * stride + d]};
              });
          out[d] = adds ? out[d] + dot : dot;
        }
      };
      const Range keys = in.KeysOf(task, at);
      for (int64_t key = keys.begin; key < keys.end; ++key) pairs[key] = PairOf(in, task, at, key);
      sum(in.LineOf(in.dq, task, at), false, keys, &Pair::slope, in.SharedLineOf(in.k, task, 0),
          in.k.position_stride);

      const Range queries = in.QueriesOf(task, at);
      for (int64_t query = queries.begin; query < queries.end; ++query)
        pairs[query] = PairOf(in, task, query, at);
      const bool adds = task % in.group > 0;
      sum(in.SharedLineOf(in.dk, task, at), adds, queries, &Pair::slope, in.LineOf(in.q, task, 0),
          in.q.position_stride);
      sum(in.SharedLineOf(in.dv, task, at), adds, queries, &Pair::probability,
          in.LineOf(in.dy, task, 0), in.dy.position_stride);
    }
  }
}

}  // namespace samesum::ops
