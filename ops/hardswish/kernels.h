#ifndef SAMESUM_OPS_HARDSWISH_KERNELS_H_
#define SAMESUM_OPS_HARDSWISH_KERNELS_H_

#include <cmath>

#include "ops/elementwise.h"

namespace samesum::ops {

struct HardSelfGate {
  static constexpr bool kSavesOutput = false;
  SAMESUM_PORTABLE float Value(float x) const {
    const float between = x * ((x + 3) * (1.0F / 6));
    return x <= -3 ? 0 : x >= 3 ? x : between;
  }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const {
    const float between = dy * std::fma(x, 1.0F / 3, 0.5F);
    return x <= -3 ? 0 : x >= 3 ? dy : between;
  }
};
SAMESUM_ELEMENTWISE(HardSelfGate)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_HARDSWISH_KERNELS_H_
