#include <cstdint>

#include "kernels/reference/sums.h"
#include "ops/termwise_loss/kernels.h"

namespace samesum::ops {

void Reference(const TermwiseLoss& in) {
  for (int64_t row = 0; row < in.rows; ++row) {
    const float* const x = in.x + row * in.n;
    const float* const t = in.targets + row * in.n;
    for (int64_t i = 0; i < in.n; ++i) in.dx[row * in.n + i] = in.Slope(x[i], t[i]);
    in.losses[row] =
        reference::Tree(in.n, [&](int64_t i) { return in.Term(x[i], t[i]); }) / in.divisor;
  }
}

}  // namespace samesum::ops
