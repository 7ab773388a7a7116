#include <cmath>
#include <cstdint>

#include "kernels/reference/sums.h"
#include "ops/dense/kernels.h"

namespace samesum::ops {

void Reference(const Normalize& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    in.norms[line] = std::sqrt(reference::Tree(in.n, [&](int64_t i) { return x[i] * x[i]; }));
    for (int64_t i = 0; i < in.n; ++i) in.unit[line * in.n + i] = x[i] / in.norms[line];
  }
}

void Reference(const NormalizeGradient& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const unit = in.unit + line * in.n;
    float* const g = in.gradient + line * in.n;
    const float along = reference::Tree(in.n, [&](int64_t i) { return g[i] * unit[i]; });
    for (int64_t i = 0; i < in.n; ++i) g[i] = (g[i] - along * unit[i]) / in.norms[line];
  }
}

}  // namespace samesum::ops
