#ifndef SAMESUM_OPS_SQRT_KERNELS_H_
#define SAMESUM_OPS_SQRT_KERNELS_H_

#include <cmath>

#include "ops/elementwise.h"

namespace samesum::ops {

struct SquareRoot {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return std::sqrt(x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return dy / (y + y); }
};
SAMESUM_ELEMENTWISE(SquareRoot)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SQRT_KERNELS_H_
