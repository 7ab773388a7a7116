#ifndef SAMESUM_OPS_TANH_KERNELS_H_
#define SAMESUM_OPS_TANH_KERNELS_H_

#include <cmath>

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct HyperbolicTangent {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Tanh(x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return dy * std::fma(-y, y, 1.0F); }
};
SAMESUM_ELEMENTWISE(HyperbolicTangent)
SAMESUM_VECTORISED(HyperbolicTangentValues)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TANH_KERNELS_H_
