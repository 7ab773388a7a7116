#ifndef SAMESUM_OPS_SCATTER_KERNELS_H_
#define SAMESUM_OPS_SCATTER_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "ops/strided_arrays.h"

namespace samesum::ops {

// In each line along the last axis, target[index[i]] += source[i] for each i in order. The axes are
// those of the source. The indices are int64 and in range, and the other two arrays are of T.
template <typename T>
struct AddAtIndices {
  // Where a line starts in each array.
  struct Line {
    T* target;
    const int64_t* index;
    const T* source;
  };

  SAMESUM_PORTABLE Line LineAt(int64_t line) const {
    const Place place = axes.PlaceOf(line * axes.last());
    return {static_cast<T*>(target.data) + target.OffsetOf(axes, place),
            static_cast<const int64_t*>(index.data) + index.OffsetOf(axes, place),
            static_cast<const T*>(source.data) + source.OffsetOf(axes, place)};
  }

  SAMESUM_PORTABLE int64_t items() const { return lines.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const Line line = LineAt(lines.begin + item);
    const int64_t last = axes.count - 1;
    for (int64_t i = 0; i < axes.last(); ++i) {
      line.target[line.index[i * index.strides[last]] * target.strides[last]] +=
          line.source[i * source.strides[last]];
    }
  }

  Range lines;
  Axes axes;  // At least two.
  StridedArray target, index, source;
};

using AddAtIndices32 = AddAtIndices<float>;
using AddAtIndices64 = AddAtIndices<double>;
SAMESUM_ITEM_KERNEL(AddAtIndices32)
SAMESUM_VECTORISED(AddAtIndices32)
SAMESUM_ITEM_KERNEL(AddAtIndices64)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SCATTER_KERNELS_H_
