#ifndef SAMESUM_OPS_RELU_KERNELS_H_
#define SAMESUM_OPS_RELU_KERNELS_H_

#include "ops/elementwise.h"

namespace samesum::ops {

struct Relu {
  static constexpr float kNoThreshold = 0x1p-149F;
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Gradient(x, x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return y < least ? 0 : dy; }

  // That passes. Without a threshold it is the least positive number.
  float least = kNoThreshold;
};
SAMESUM_ELEMENTWISE(Relu)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_RELU_KERNELS_H_
