// The kernels of `normalize`, and of a bias's gradient that no product sees to. The products are
// the device's own.

#ifndef SAMESUM_OPS_DENSE_KERNELS_H_
#define SAMESUM_OPS_DENSE_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"
#include "kernels/running_sums.h"

namespace samesum::ops {

// Divides each line of `n` by its norm, and writes that too.
struct Normalize {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  const float* x;
  float* unit;  // May be `x`.
  float* norms;
};
SAMESUM_BLOCK_KERNEL(Normalize)
SAMESUM_VECTORISED(Normalize)

// Turns the gradient of `unit` into that of `x`: only the part across the vector is left.
struct NormalizeGradient {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t n;
  const float* unit;
  const float* norms;
  float* gradient;
};
SAMESUM_BLOCK_KERNEL(NormalizeGradient)
SAMESUM_VECTORISED(NormalizeGradient)

// The tree over the grains of each one's total, for some of `n` channels.
struct BiasGradient {
  SAMESUM_PORTABLE int64_t items() const { return mine.size(); }
  SAMESUM_PORTABLE void operator()(int64_t item) const {
    TreeSum<float> grains;
    for (int64_t first = 0; first < lines; first += grain_lines) {
      DotSum total;
      for (int64_t line = first; line < Min(first + grain_lines, lines); ++line)
        total.Add(dy[line * n + mine.begin + item], 1);
      grains.Push(total.Finish());
    }
    db[mine.begin + item] = grains.Root();
  }

  int64_t lines;
  int64_t grain_lines;
  int64_t n;
  Range mine;
  const float* dy;
  float* db;
};
SAMESUM_ITEM_KERNEL(BiasGradient)
SAMESUM_VECTORISED(BiasGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_DENSE_KERNELS_H_
