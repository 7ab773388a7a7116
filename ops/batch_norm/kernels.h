#ifndef SAMESUM_OPS_BATCH_NORM_KERNELS_H_
#define SAMESUM_OPS_BATCH_NORM_KERNELS_H_

#include <cmath>
#include <cstdint>

#include "ops/group_norm/kernels.h"

namespace samesum::ops {

// Outside training, the running statistics take the place of each span's own.
struct UseRunningStatistics {
  SAMESUM_PORTABLE int64_t items() const { return sets.spans.size() * sets.mine.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t span = sets.spans.begin + item / sets.mine.size();
    const int64_t c = sets.ChannelOf(item);
    sets.PlaneOf(span, NormSets::kMean)[c] = means[c];
    sets.PlaneOf(span, NormSets::kInverse)[c] = 1 / std::sqrt(variances[c] + epsilon);
  }

  NormSets sets;
  const float* means;
  const float* variances;
  float epsilon;
};
SAMESUM_ITEM_KERNEL(UseRunningStatistics)

// The tree over the grains of how far each one's statistics lie from the running ones, times its
// rows.
struct StatisticChanges {
  SAMESUM_PORTABLE int64_t items() const { return mine.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t c = mine.begin + item;
    TreeSum<float> of_mean;
    TreeSum<float> of_variance;
    for (int64_t grain = 0; grain < CeilDiv(sets.rows, sets.span_rows); ++grain) {
      const int64_t count = sets.LinesOf(grain).size();
      const auto rows = static_cast<float>(Min(sets.span_rows, sets.rows - grain * sets.span_rows));
      of_mean.Push(rows * (sets.PlaneOf(grain, NormSets::kMean)[c] - means[c]));
      const float unbiased = sets.PlaneOf(grain, NormSets::kVariance)[c] *
                             (static_cast<float>(count) / static_cast<float>(count - 1));
      // One value says nothing of a variance.
      of_variance.Push(count > 1 ? rows * (unbiased - variances[c]) : 0);
    }
    mean_changes[c] = of_mean.Root();
    variance_changes[c] = of_variance.Root();
  }

  NormSets sets;
  Range mine;
  const float* means;
  const float* variances;
  float* mean_changes;
  float* variance_changes;
};
SAMESUM_ITEM_KERNEL(StatisticChanges)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_BATCH_NORM_KERNELS_H_
