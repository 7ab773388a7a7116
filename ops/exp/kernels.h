#ifndef SAMESUM_OPS_EXP_KERNELS_H_
#define SAMESUM_OPS_EXP_KERNELS_H_

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct Exponential {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Exp(x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return dy * y; }
};
SAMESUM_ELEMENTWISE(Exponential)
SAMESUM_VECTORISED(ExponentialValues)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_EXP_KERNELS_H_
