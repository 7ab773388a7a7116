#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/reference/sums.h"
#include "ops/attention/kernels.h"

namespace samesum::ops {

void Reference(const Attention& in) {
  for (int64_t task = in.tasks.begin; task < in.tasks.end; ++task) {
    for (int64_t query = 0; query < in.length; ++query) {
      float* const y = in.LineOf(in.y, task, query);
      const Range keys = in.KeysOf(task, query);
      std::fill_n(y, in.size, 0.0F);
      if (keys.empty()) continue;

      std::vector<TreeSum<PartialSoftmax>> trees(in.size);
      for (int64_t first = keys.begin; first < keys.end; first += kChainLength) {
        std::vector<float> p(std::min(kChainLength, keys.end - first));
        float maximum = -std::numeric_limits<float>::infinity();
        for (int64_t i = 0; i < std::ssize(p); ++i)
          maximum = Max(maximum, p[i] = in.Score(task, query, first + i));
        maximum = std::ceil(maximum);
        float weights = 0;
        for (int64_t i = 0; i < std::ssize(p); ++i) {
          weights += p[i] = Exp2(p[i] - maximum);
          p[i] = in.Dropped(p[i], task, query, first + i);
        }
        for (int64_t d = 0; d < in.size; ++d) {
          const auto term = [&](int64_t i) {
            return reference::Term{p[i], in.LineOf(in.v, task, first + i)[d]};
          };
          trees[d].Push({maximum, weights, reference::Dot(std::ssize(p), term)});
        }
      }
      for (int64_t d = 0; d < in.size; ++d) y[d] = trees[d].Root().values / trees[d].Root().weights;
      in.SavedOf(task, query) = {trees[0].Root().maximum, 1 / trees[0].Root().weights};
    }
  }
}

void Reference(const AttentionGradient& in) {
  using reference::Term;
  std::vector<AttentionGradient::Pair> pairs(in.length);
  for (int64_t task = in.tasks.begin; task < in.tasks.end; ++task) {
    for (int64_t at = 0; at < in.length; ++at) {
      const Range text = in.TextOf(task, at);
      // The dot over the positions from the text's first up to `seen.end`. Those before `seen` keep
      // their places.
      const auto sum = [&](const Strided<float>& out, Range seen,
                           float AttentionGradient::Pair::*weight,
                           const Strided<const float>& lines) {
        for (int64_t d = 0; d < in.size; ++d) {
          in.LineOf(out, task, at)[d] =
              text.empty() ? 0 : reference::Dot(seen.end - text.begin, [&](int64_t i) {
                const int64_t other = text.begin + i;
                return other < seen.begin
                           ? Term{}
                           : Term{pairs[other].*weight, in.LineOf(lines, task, other)[d]};
              });
        }
      };
      const Range keys = in.KeysOf(task, at);
      for (int64_t key = keys.begin; key < keys.end; ++key) pairs[key] = in.PairOf(task, at, key);
      sum(in.dq, keys, &AttentionGradient::Pair::slope, in.k);

      const Range queries{in.causal ? at : text.begin, text.end};
      for (int64_t query = queries.begin; query < queries.end; ++query)
        pairs[query] = in.PairOf(task, query, at);
      sum(in.dk, queries, &AttentionGradient::Pair::slope, in.q);
      sum(in.dv, queries, &AttentionGradient::Pair::probability, in.dy);
    }
  }
}

}  // namespace samesum::ops
