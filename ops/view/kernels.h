#ifndef SAMESUM_OPS_VIEW_KERNELS_H_
#define SAMESUM_OPS_VIEW_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// Goes over some axes in C order, through two arrays at once. It has at most 2^31 steps.
struct TwinWalk {
  static constexpr int kMostAxes = 8;

  struct Places {
    int64_t from;
    int64_t to;
  };

  SAMESUM_PORTABLE Places At(int64_t step) const {
    Places places{0, 0};
    auto left = static_cast<uint32_t>(step);  // A GPU divides 32 bits much faster.
    for (int axis = 0; axis < kMostAxes; ++axis) {
      if (axis >= axes) break;
      const uint32_t index = left % sizes[axis];
      left /= sizes[axis];
      places.from += int64_t{index} * from[axis];
      places.to += int64_t{index} * to[axis];
    }
    return places;
  }

  int64_t steps = 1;
  int axes = 0;
  // The fastest axis comes first.
  uint32_t sizes[kMostAxes] = {1};
  uint32_t from[kMostAxes] = {};
  uint32_t to[kMostAxes] = {};
};

// Values of some rows. A `stride` of 0 has all rows in one place.
template <typename T>
struct WalkedRows {
  T* first;
  int64_t stride;
};

struct CopyAlongWalk {
  SAMESUM_PORTABLE int64_t items() const { return rows * walk.steps; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const int64_t row = i / walk.steps;
    const TwinWalk::Places at = walk.At(i - row * walk.steps);
    to.first[row * to.stride + at.to] = from.first[row * from.stride + at.from];
  }

  int64_t rows;
  TwinWalk walk;
  WalkedRows<const float> from;
  WalkedRows<float> to;
};
SAMESUM_ITEM_KERNEL(CopyAlongWalk)
SAMESUM_VECTORISED(CopyAlongWalk)

// The same, but each value is the `total` over a second walk, which starts where the first reads.
struct TotalAlongWalk {
  SAMESUM_PORTABLE int64_t items() const { return rows * walk.steps; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const int64_t row = i / walk.steps;
    const TwinWalk::Places at = walk.At(i - row * walk.steps);
    DotSum total;
    for (int64_t term = 0; term < terms.steps; ++term)
      total.Add(from.first[row * from.stride + at.from + terms.At(term).from], 1);
    to.first[row * to.stride + at.to] = total.Finish();
  }

  int64_t rows;
  TwinWalk walk;
  TwinWalk terms;
  WalkedRows<const float> from;
  WalkedRows<float> to;
};
SAMESUM_ITEM_KERNEL(TotalAlongWalk)
SAMESUM_VECTORISED(TotalAlongWalk)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_VIEW_KERNELS_H_
