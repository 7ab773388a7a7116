#include <cmath>
#include <cstdint>

#include "kernels/reference/sums.h"
#include "ops/layer_norm/kernels.h"

namespace samesum::ops {

void Reference(const LayerNorm& in) {
  const auto n = static_cast<float>(in.n);
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    const float mean =
        in.centers() ? reference::Tree(in.n, [&](int64_t i) { return x[i]; }) / n : 0;
    const float variance =
        reference::Tree(in.n, [&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / n;
    const Standardizer standard = in.saved[line] = {mean, 1 / std::sqrt(variance + in.epsilon)};
    for (int64_t i = 0; i < in.n; ++i) in.y[line * in.n + i] = in.Output(standard(x[i]), i);
  }
}

void Reference(const LayerNormGradient& in) {
  const auto n = static_cast<float>(in.n);
  for (int64_t line = 0; line < in.lines; ++line) {
    const Standardizer standard = in.saved[line];
    const auto u = [&](int64_t i) { return standard(in.x[line * in.n + i]); };
    const auto g = [&](int64_t i) { return in.dy[line * in.n + i] * in.scale[i]; };
    const float mean_g = in.centers ? reference::Tree(in.n, g) / n : 0;
    const float mean_gu = reference::Tree(in.n, [&](int64_t i) { return g(i) * u(i); }) / n;
    for (int64_t i = 0; i < in.n; ++i)
      in.dx[line * in.n + i] = standard.Gradient(u(i), g(i), mean_g, mean_gu);
  }
}

}  // namespace samesum::ops
