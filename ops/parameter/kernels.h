#ifndef SAMESUM_OPS_PARAMETER_KERNELS_H_
#define SAMESUM_OPS_PARAMETER_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// For some of a row's values: the tree over the grains of the total over each one's rows.
struct TreeOverRows {
  SAMESUM_PORTABLE int64_t items() const { return mine.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    TreeSum<float> grains;
    for (int64_t first = 0; first < rows; first += grain) {
      DotSum total;
      for (int64_t row = first; row < first + grain && row < rows; ++row)
        total.Add(dy[row * size + mine.begin + item], 1);
      grains.Push(total.Finish());
    }
    dw[mine.begin + item] = grains.Root();
  }

  int64_t rows;
  int64_t grain;
  int64_t size;  // Of a row.
  Range mine;
  const float* dy;
  float* dw;
};
SAMESUM_ITEM_KERNEL(TreeOverRows)
SAMESUM_VECTORISED(TreeOverRows)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_PARAMETER_KERNELS_H_
