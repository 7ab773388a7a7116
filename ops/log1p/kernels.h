#ifndef SAMESUM_OPS_LOG1P_KERNELS_H_
#define SAMESUM_OPS_LOG1P_KERNELS_H_

#include "kernels/elementary.h"
#include "ops/elementwise.h"

namespace samesum::ops {

struct LogOnePlus {
  static constexpr bool kSavesOutput = false;
  SAMESUM_PORTABLE float Value(float x) const { return Log1p(x); }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const { return dy / (1 + x); }
};
SAMESUM_ELEMENTWISE(LogOnePlus)
SAMESUM_VECTORISED(LogOnePlusValues)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LOG1P_KERNELS_H_
