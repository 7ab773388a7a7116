#ifndef SAMESUM_OPS_AFFINE_KERNELS_H_
#define SAMESUM_OPS_AFFINE_KERNELS_H_

#include <cmath>

#include "ops/elementwise.h"

namespace samesum::ops {

struct AffineMap {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return std::fma(x, factor, offset); }
  SAMESUM_PORTABLE float Gradient(float /*y*/, float dy) const { return dy * factor; }

  float factor;
  float offset;
};
SAMESUM_ELEMENTWISE(AffineMap)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_AFFINE_KERNELS_H_
