#ifndef SAMESUM_OPS_SCALE_KERNELS_H_
#define SAMESUM_OPS_SCALE_KERNELS_H_

#include "ops/elementwise.h"

namespace samesum::ops {

struct Scaling {
  static constexpr bool kSavesOutput = true;

  SAMESUM_PORTABLE float Value(float x) const { return x * factor; }
  SAMESUM_PORTABLE float Gradient(float /*y*/, float dy) const { return dy * factor; }

  float factor;
};
SAMESUM_ELEMENTWISE(Scaling)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SCALE_KERNELS_H_
