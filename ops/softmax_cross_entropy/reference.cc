#include <cstdint>

#include "kernels/reference/sums.h"
#include "ops/softmax_cross_entropy/kernels.h"

namespace samesum::ops {

void Reference(const SoftmaxLoss& in) {
  for (int64_t row = 0; row < in.rows; ++row) {
    const float* const x = in.x + row * in.n;
    float* const dx = in.dx + row * in.n;
    const auto label = static_cast<int64_t>(in.labels[row]);
    const float largest = *std::min_element(x, x + in.n, RanksAbove);
    const float s = reference::Tree(in.n, [&](int64_t i) { return Exp(x[i] - largest); });
    for (int64_t i = 0; i < in.n; ++i) dx[i] = Exp(x[i] - largest) / s;
    dx[label] -= 1;
    in.losses[row] = Log(s) - (x[label] - largest);
  }
}

}  // namespace samesum::ops
