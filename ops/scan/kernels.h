#ifndef SAMESUM_OPS_SCAN_KERNELS_H_
#define SAMESUM_OPS_SCAN_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "ops/strided_arrays.h"

namespace samesum::ops {

// The running sums or products of each line along the last axis, taken in order in binary64.
struct RunningTotals {
  SAMESUM_PORTABLE int64_t items() const { return lines.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const Place place = axes.PlaceOf((lines.begin + item) * axes.last());
    const int64_t from = x.OffsetOf(axes, place);
    const int64_t to = y.OffsetOf(axes, place);
    double total = multiplies ? 1 : 0;
    for (int64_t i = 0; i < axes.last(); ++i) {
      const auto value = x.Read<double>(from + i * x.strides[axes.count - 1]);
      total = multiplies ? total * value : total + value;
      y.Write(to + i * y.strides[axes.count - 1], total);
    }
  }

  Range lines;
  Axes axes;
  StridedArray x, y;
  bool multiplies;
};
SAMESUM_ITEM_KERNEL(RunningTotals)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SCAN_KERNELS_H_
