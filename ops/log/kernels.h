#ifndef SAMESUM_OPS_LOG_KERNELS_H_
#define SAMESUM_OPS_LOG_KERNELS_H_

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct Logarithm {
  static constexpr bool kSavesOutput = false;
  SAMESUM_PORTABLE float Value(float x) const { return Log(x); }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const { return dy / x; }
};
SAMESUM_ELEMENTWISE(Logarithm)
SAMESUM_VECTORISED(LogarithmValues)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LOG_KERNELS_H_
