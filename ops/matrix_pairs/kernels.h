#ifndef SAMESUM_OPS_MATRIX_PAIRS_KERNELS_H_
#define SAMESUM_OPS_MATRIX_PAIRS_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// For each of some pairs of matrices, y[i, j] is the `dot` over k of a[i, k] and b[k, j].
struct MatrixPairs {
  // Matrices that lie one after another. An element is at its indices times these strides.
  struct Factor {
    const float* data;
    int64_t down;
    int64_t across;
  };

  SAMESUM_PORTABLE int64_t items() const { return pairs.size() * height * width; }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    const int64_t at = pairs.begin * height * width + item;
    const int64_t pair = at / (height * width);
    const float* const left = a.data + pair * height * depth + at / width % height * a.down;
    const float* const right = b.data + pair * depth * width + at % width * b.across;
    DotSum dot;
    for (int64_t k = 0; k < depth; ++k) dot.Add(left[k * a.across], right[k * b.down]);
    y[at] = dot.Finish();
  }

  Range pairs;
  int64_t height;
  int64_t depth;
  int64_t width;
  Factor a;
  Factor b;
  float* y;
};
SAMESUM_ITEM_KERNEL(MatrixPairs)
SAMESUM_VECTORISED(MatrixPairs)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_MATRIX_PAIRS_KERNELS_H_
