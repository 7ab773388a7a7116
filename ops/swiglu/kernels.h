#ifndef SAMESUM_OPS_SWIGLU_KERNELS_H_
#define SAMESUM_OPS_SWIGLU_KERNELS_H_

#include "kernels/exp2.h"
#include "kernels/launch.h"

namespace samesum::ops {

// sigmoid(x) and its slope, in which nothing cancels.
struct Gate {
  SAMESUM_PORTABLE static Gate At(float x) {
    const float e = Exp2(std::abs(x) * -kLog2OfE);
    const float larger = 1 / (1 + e);
    const float smaller = e * larger;
    return {x < 0 ? smaller : larger, larger * smaller};
  }

  float open;
  float slope;
};

struct Swiglu {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    y[i] = (gate[i] * Gate::At(gate[i]).open) * up[i];
  }

  int64_t n;
  const float* gate;
  const float* up;
  float* y;  // May be `gate`.
};
SAMESUM_ITEM_KERNEL(Swiglu)
SAMESUM_VECTORISED(Swiglu)

struct SwigluGradient {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const float x = gate[i];
    const float gradient = dy[i];
    const Gate sigmoid = Gate::At(x);
    of_gate[i] = (gradient * up[i]) * std::fma(x, sigmoid.slope, sigmoid.open);
    of_up[i] = gradient * (x * sigmoid.open);
  }

  int64_t n;
  const float* gate;
  const float* up;
  const float* dy;
  float* of_gate;  // May be `dy`.
  float* of_up;
};
SAMESUM_ITEM_KERNEL(SwigluGradient)
SAMESUM_VECTORISED(SwigluGradient)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_SWIGLU_KERNELS_H_
