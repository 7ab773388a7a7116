#ifndef SAMESUM_OPS_GATHER_KERNELS_H_
#define SAMESUM_OPS_GATHER_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// A row has entries of `width` values: `entries` of them in the input, and `taken` in the output.
struct GatherSizes {
  int64_t rows;
  int64_t entries;
  int64_t taken;
  int64_t width;
};

struct GatherEntries {
  SAMESUM_PORTABLE int64_t items() const { return n.rows * n.taken * n.width; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const int64_t line = i / n.width;
    y[i] = x[(line / n.taken * n.entries + indices[line % n.taken]) * n.width + i % n.width];
  }

  GatherSizes n;
  const int32_t* indices;
  const float* x;
  float* y;
};
SAMESUM_ITEM_KERNEL(GatherEntries)

struct GatherEntriesGradient {
  SAMESUM_PORTABLE int64_t items() const { return n.rows * n.entries * n.width; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const int64_t line = i / n.width;
    const float* const row = dy + line / n.entries * n.taken * n.width + i % n.width;
    DotSum total;
    for (int32_t k = starts[line % n.entries]; k < starts[line % n.entries + 1]; ++k)
      total.Add(row[takers[k] * n.width], 1);
    dx[i] = total.Finish();
  }

  GatherSizes n;
  // The outputs that take entry e are, in order, takers[starts[e]] to before takers[starts[e + 1]].
  const int32_t* starts;
  const int32_t* takers;
  const float* dy;
  float* dx;
};
SAMESUM_ITEM_KERNEL(GatherEntriesGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_GATHER_KERNELS_H_
