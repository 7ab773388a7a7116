#ifndef SAMESUM_OPS_SOFTPLUS_KERNELS_H_
#define SAMESUM_OPS_SOFTPLUS_KERNELS_H_

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct Softplus {
  static constexpr bool kSavesOutput = false;
  SAMESUM_PORTABLE float Value(float x) const { return Log1pExp(x); }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const { return dy * Logistic(x); }
};
SAMESUM_ELEMENTWISE(Softplus)
SAMESUM_VECTORISED(SoftplusValues)
SAMESUM_VECTORISED(SoftplusGradients)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SOFTPLUS_KERNELS_H_
