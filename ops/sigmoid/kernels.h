#ifndef SAMESUM_OPS_SIGMOID_KERNELS_H_
#define SAMESUM_OPS_SIGMOID_KERNELS_H_

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct Sigmoid {
  static constexpr bool kSavesOutput = true;
  SAMESUM_PORTABLE float Value(float x) const { return Logistic(x); }
  SAMESUM_PORTABLE float Gradient(float y, float dy) const { return dy * (y * (1 - y)); }
};
SAMESUM_ELEMENTWISE(Sigmoid)
SAMESUM_VECTORISED(SigmoidValues)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SIGMOID_KERNELS_H_
