#include <algorithm>
#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/reference/sums.h"
#include "ops/token_cross_entropy/kernels.h"

namespace samesum::ops {

void Reference(const TokenLoss& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    float* const dx = in.dx + line * in.n;
    const int32_t target = in.targets[line];
    if (target == kNotCounted) {
      in.losses[line] = 0;
      std::fill_n(dx, in.n, 0.0F);
      continue;
    }
    const float largest = *std::min_element(x, x + in.n, RanksAbove);
    const float s =
        reference::Tree(in.n, [&](int64_t i) { return TokenLoss::Weight(x[i], largest); });
    in.losses[line] = Log(s) - (x[target] - largest);
    for (int64_t i = 0; i < in.n; ++i) dx[i] = TokenLoss::Weight(x[i], largest) * (1 / s);
    dx[target] -= 1;
  }
}

}  // namespace samesum::ops
