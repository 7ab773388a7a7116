#ifndef SAMESUM_OPS_MULTIPLY_KERNELS_H_
#define SAMESUM_OPS_MULTIPLY_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"

namespace samesum::ops {

struct PairProducts {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const { y[i] = a[i] * b[i]; }

  int64_t n;
  const float* a;
  const float* b;
  float* y;  // May be `a` or `b`.
};
SAMESUM_ITEM_KERNEL(PairProducts)
SAMESUM_VECTORISED(PairProducts)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_MULTIPLY_KERNELS_H_
