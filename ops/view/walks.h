#ifndef SAMESUM_OPS_VIEW_WALKS_H_
#define SAMESUM_OPS_VIEW_WALKS_H_

#include <cstdint>
#include <ranges>
#include <span>
#include <vector>

#include "ops/embedding/kernels.h"
#include "ops/registry.h"
#include "ops/view/kernels.h"

namespace samesum::ops {

// An axis of a walk, with its strides in the two arrays.
struct WalkAxis {
  int64_t size;
  int64_t from;
  int64_t to;
};

// Those of an array in C order.
inline Shape StridesInOrder(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

// `axes` start with the slowest, and are at most TwinWalk::kMostAxes. Neighbours that go on from
// each other become one.
inline TwinWalk WalkOver(std::span<const WalkAxis> axes) {
  TwinWalk walk;
  for (const WalkAxis& axis : axes | std::views::reverse) {
    if (axis.size == 1) continue;
    walk.steps *= axis.size;
    if (const int last = walk.axes - 1; last >= 0 &&
                                        axis.from == int64_t{walk.from[last]} * walk.sizes[last] &&
                                        axis.to == int64_t{walk.to[last]} * walk.sizes[last]) {
      walk.sizes[last] *= static_cast<uint32_t>(axis.size);
      continue;
    }
    SAMESUM_CHECK(walk.axes < TwinWalk::kMostAxes);
    walk.sizes[walk.axes] = static_cast<uint32_t>(axis.size);
    walk.from[walk.axes] = static_cast<uint32_t>(axis.from);
    walk.to[walk.axes++] = static_cast<uint32_t>(axis.to);
  }
  return walk;
}

inline TwinWalk Reversed(TwinWalk walk) {
  std::swap(walk.from, walk.to);
  return walk;
}

// This share's rows of an array, each from `offset` on.
template <typename T>
WalkedRows<T> MyRowsOf(const Call& call, const View& array, int64_t offset = 0) {
  return {array.Rows(call.MyRows()).floats() + offset, array.row_stride};
}

inline void CopyMyRows(const Call& call, const TwinWalk& walk, const View& from,
                       int64_t from_offset, const View& to, int64_t to_offset) {
  Launch(*call.device,
         CopyAlongWalk{call.MyRows().size(), walk, MyRowsOf<const float>(call, from, from_offset),
                       MyRowsOf<float>(call, to, to_offset)});
}

inline void ClearMyRows(const Call& call, const View& array) {
  const View mine = array.Rows(call.MyRows());
  Launch(*call.device, Clear{mine.size(), mine.floats()});
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_VIEW_WALKS_H_
