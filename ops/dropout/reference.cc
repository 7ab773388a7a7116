#include <cstdint>

#include "ops/dropout/kernels.h"

namespace samesum::ops {

void Reference(const Dropout& in) {
  for (int64_t i = 0; i < in.n; ++i) {
    const int64_t number = in.first + i;
    in.y[i] = in.rule(in.x[i], Uniform(in.address.At(number / 4)[number % 4]));
  }
}

}  // namespace samesum::ops
