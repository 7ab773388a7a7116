#ifndef SAMESUM_OPS_GLOBAL_AVG_POOL_KERNELS_H_
#define SAMESUM_OPS_GLOBAL_AVG_POOL_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"
#include "kernels/strided.h"

namespace samesum::ops {

// For each row and channel: the total over the positions, divided by their number.
struct MeanOfPositions {
  SAMESUM_PORTABLE int64_t items() const { return rows * channels; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    DotSum total;
    for (int64_t position = 0; position < positions; ++position)
      total.Add(x.Line(i / channels, position)[i % channels], 1);
    y[i] = total.Finish() / static_cast<float>(positions);
  }

  int64_t rows;
  int64_t positions;
  int64_t channels;
  Strided<const float> x;
  float* y;
};
SAMESUM_ITEM_KERNEL(MeanOfPositions)

struct MeanOfPositionsGradient {
  SAMESUM_PORTABLE int64_t items() const { return rows * positions; }
  SAMESUM_PORTABLE void operator()(int64_t line) const {
    for (int64_t c = 0; c < channels; ++c)
      dx[line * channels + c] = dy[line / positions * channels + c] / static_cast<float>(positions);
  }

  int64_t rows;
  int64_t positions;
  int64_t channels;
  const float* dy;
  float* dx;
};
SAMESUM_ITEM_KERNEL(MeanOfPositionsGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_GLOBAL_AVG_POOL_KERNELS_H_
