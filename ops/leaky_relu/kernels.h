#ifndef SAMESUM_OPS_LEAKY_RELU_KERNELS_H_
#define SAMESUM_OPS_LEAKY_RELU_KERNELS_H_

#include "ops/elementwise.h"

namespace samesum::ops {

struct LeakyRelu {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Gradient(x, x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return y <= 0 ? dy * slope : dy; }

  float slope;  // Positive.
};
SAMESUM_ELEMENTWISE(LeakyRelu)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LEAKY_RELU_KERNELS_H_
