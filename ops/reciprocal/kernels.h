#ifndef SAMESUM_OPS_RECIPROCAL_KERNELS_H_
#define SAMESUM_OPS_RECIPROCAL_KERNELS_H_

#include "ops/elementwise.h"

namespace samesum::ops {

struct OneOver {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return 1 / x; }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return -(dy * y) * y; }
};
SAMESUM_ELEMENTWISE(OneOver)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_RECIPROCAL_KERNELS_H_
