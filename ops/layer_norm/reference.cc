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

void Reference(const ScaleGradients& in) {
  for (int64_t c = in.mine.begin; c < in.mine.end; ++c) {
    TreeSum<float> of_scale;
    TreeSum<float> of_bias;
    for (int64_t first = 0; first < in.lines; first += in.grain_lines) {
      DotSum products;
      DotSum total;
      for (int64_t line = first; line < Min(first + in.grain_lines, in.lines); ++line) {
        const int64_t at = line * in.channels + c;
        products.Add(in.dy[at], in.saved.At(line, c)(in.x[at]));
        total.Add(in.dy[at], 1);
      }
      of_scale.Push(products.Finish());
      of_bias.Push(total.Finish());
    }
    if (in.scale != nullptr) in.scale[c] = of_scale.Root();
    if (in.bias != nullptr) in.bias[c] = of_bias.Root();
  }
}

}  // namespace samesum::ops
