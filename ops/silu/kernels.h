#ifndef SAMESUM_OPS_SILU_KERNELS_H_
#define SAMESUM_OPS_SILU_KERNELS_H_

#include <cmath>

#include "ops/elementwise.h"
#include "ops/swiglu/kernels.h"

namespace samesum::ops {

struct SelfGate {
  static constexpr bool kSavesOutput = false;
  SAMESUM_PORTABLE float Value(float x) const { return x * Gate::At(x).open; }
  SAMESUM_PORTABLE float Gradient(float x, float dy) const {
    const Gate sigmoid = Gate::At(x);
    return dy * std::fma(x, sigmoid.slope, sigmoid.open);
  }
};
SAMESUM_ELEMENTWISE(SelfGate)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SILU_KERNELS_H_
