// The kernels of group norm, and of batch norm, whose groups are single channels.

#ifndef SAMESUM_OPS_GROUP_NORM_KERNELS_H_
#define SAMESUM_OPS_GROUP_NORM_KERNELS_H_

#include <cmath>
#include <cstdint>

#include "ops/layer_norm/kernels.h"

namespace samesum::ops {

// The values that a norm takes together are those of one group of channels, in one span of rows.
// For each span and channel a few numbers are saved, in these planes.
struct NormSets {
  enum Plane : uint8_t { kMean, kVariance, kInverse, kMeanG, kMeanGu, kPlanes };

  SAMESUM_PORTABLE Range LinesOf(int64_t span) const {
    return {span * span_rows * positions, Min((span + 1) * span_rows, rows) * positions};
  }
  SAMESUM_PORTABLE float* PlaneOf(int64_t span, Plane plane) const {
    return saved + (span * kPlanes + plane) * channels;
  }
  SAMESUM_PORTABLE Standardizer At(int64_t span, int64_t c) const {
    return {PlaneOf(span, kMean)[c], PlaneOf(span, kInverse)[c]};
  }

  // This share's values, and the line and the channel of one of them.
  SAMESUM_PORTABLE int64_t values() const {
    return spans.begin == spans.end
               ? 0
               : (LinesOf(spans.end - 1).end - LinesOf(spans.begin).begin) * mine.size();
  }
  SAMESUM_PORTABLE int64_t LineOf(int64_t value) const {
    return LinesOf(spans.begin).begin + value / mine.size();
  }
  SAMESUM_PORTABLE int64_t ChannelOf(int64_t value) const {
    return mine.begin + value % mine.size();
  }

  int64_t rows;
  int64_t positions;
  int64_t channels;
  int64_t span_rows;
  int64_t group;  // Channels.
  // This share's spans, and its channels, which are whole groups.
  Range spans;
  Range mine;
  float* saved;
};

// Sums over a span's lines, for each channel.
struct ChannelSums {
  enum Of : uint8_t {
    kValues,     // total(x), into kMean.
    kSquares,    // dot(d, d) of the deviations, into kVariance.
    kGradients,  // total(dy) and dot(dy, u), into kMeanG and kMeanGu.
  };

  SAMESUM_PORTABLE int64_t items() const { return sets.spans.size() * sets.mine.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t span = sets.spans.begin + item / sets.mine.size();
    const int64_t c = sets.ChannelOf(item);
    DotSum first;
    DotSum second;
    for (int64_t line = sets.LinesOf(span).begin; line < sets.LinesOf(span).end; ++line) {
      const int64_t i = line * sets.channels + c;
      if (of == kValues) first.Add(x[i], 1);
      if (of == kSquares) first.Add(x[i] - sets.At(span, c).mean, x[i] - sets.At(span, c).mean);
      if (of != kGradients) continue;
      first.Add(dy[i], 1);
      second.Add(dy[i], sets.At(span, c)(x[i]));
    }
    sets.PlaneOf(span, plane())[c] = first.Finish();
    if (of == kGradients) sets.PlaneOf(span, NormSets::kMeanGu)[c] = second.Finish();
  }

  SAMESUM_PORTABLE NormSets::Plane plane() const {
    return of == kValues    ? NormSets::kMean
           : of == kSquares ? NormSets::kVariance
                            : NormSets::kMeanG;
  }

  NormSets sets;
  Of of;
  const float* x;
  const float* dy = nullptr;
};
SAMESUM_ITEM_KERNEL(ChannelSums)
SAMESUM_VECTORISED(ChannelSums)

// Turns a plane's sums into each group's mean: the tree over its channels, over its count of
// values.
struct GroupMeans {
  SAMESUM_PORTABLE int64_t items() const {
    return sets.spans.size() * (sets.mine.size() / sets.group);
  }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t span = sets.spans.begin + item * sets.group / sets.mine.size();
    const int64_t first = sets.ChannelOf(item * sets.group);
    float* const sums = sets.PlaneOf(span, plane);
    TreeSum<float> tree;
    for (int64_t c = first; c < first + sets.group; ++c)
      tree.Push(scale != nullptr ? sums[c] * scale[c] : sums[c]);
    const float mean = tree.Root() / static_cast<float>(sets.LinesOf(span).size() * sets.group);
    for (int64_t c = first; c < first + sets.group; ++c) {
      sums[c] = mean;
      if (plane == NormSets::kVariance)
        sets.PlaneOf(span, NormSets::kInverse)[c] = 1 / std::sqrt(mean + epsilon);
    }
  }

  NormSets sets;
  NormSets::Plane plane;
  const float* scale;  // Of each channel's sum, or null.
  float epsilon;
};
SAMESUM_ITEM_KERNEL(GroupMeans)

// Without `dy` it writes the output, and with it the input's gradient.
struct NormalizeChannels {
  SAMESUM_PORTABLE int64_t items() const { return sets.values(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t span = sets.LineOf(item) / (sets.span_rows * sets.positions);
    const int64_t c = sets.ChannelOf(item);
    const int64_t i = sets.LineOf(item) * sets.channels + c;
    const Standardizer standard = sets.At(span, c);
    out[i] = dy == nullptr ? std::fma(standard(x[i]), scale[c], bias[c])
                           : standard.Gradient(standard(x[i]), dy[i] * scale[c],
                                               sets.PlaneOf(span, NormSets::kMeanG)[c],
                                               sets.PlaneOf(span, NormSets::kMeanGu)[c]);
  }

  NormSets sets;
  const float* x;
  const float* scale;
  const float* bias;
  const float* dy;
  float* out;  // May be `dy`.
};
SAMESUM_ITEM_KERNEL(NormalizeChannels)
SAMESUM_VECTORISED(NormalizeChannels)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_GROUP_NORM_KERNELS_H_
