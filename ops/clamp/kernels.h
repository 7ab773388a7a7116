#ifndef SAMESUM_OPS_CLAMP_KERNELS_H_
#define SAMESUM_OPS_CLAMP_KERNELS_H_

#include "ops/elementwise.h"

namespace samesum::ops {

// A NaN passes.
struct Clamping {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return x <= low ? low : x >= high ? high : x; }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const {
    return y <= low ? 0 : y >= high ? 0 : dy;
  }

  float low;
  float high;
};
SAMESUM_ELEMENTWISE(Clamping)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_CLAMP_KERNELS_H_
