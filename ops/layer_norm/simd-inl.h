void Run(const LayerNorm& in) {
  const auto n = static_cast<float>(in.n);
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    const float mean = in.centers() ? TreeOf(in.n, x) / n : 0;
    const float variance =
        TreeOver(in.n, [=](int64_t i) HWY_ATTR { return (x[i] - mean) * (x[i] - mean); }) / n;
    const Standardizer standard = in.saved[line] = {mean, 1 / std::sqrt(variance + in.epsilon)};
    float* const y = in.y + line * in.n;
    const float* const scale = in.scale;
    if (in.centers()) {
      Across(in.n, [=, bias = in.bias](int64_t i)
                       HWY_ATTR { y[i] = std::fma(standard(x[i]), scale[i], bias[i]); });
    } else {
      Across(in.n, [=](int64_t i) HWY_ATTR { y[i] = standard(x[i]) * scale[i]; });
    }
  }
}

void Run(const LayerNormGradient& in) {
  const auto n = static_cast<float>(in.n);
  for (int64_t line = 0; line < in.lines; ++line) {
    const Standardizer standard = in.saved[line];
    const auto u = [=, x = in.x + line * in.n](int64_t i) HWY_ATTR { return standard(x[i]); };
    const auto g = [dy = in.dy + line * in.n, scale = in.scale](int64_t i)
                       HWY_ATTR { return dy[i] * scale[i]; };
    const float mean_g = in.centers ? TreeOver(in.n, g) / n : 0;
    const float mean_gu = TreeOver(in.n, [=](int64_t i) HWY_ATTR { return g(i) * u(i); }) / n;
    Across(in.n, [=, dx = in.dx + line * in.n](int64_t i)
                     HWY_ATTR { dx[i] = standard.Gradient(u(i), g(i), mean_g, mean_gu); });
  }
}

void Run(const ScaleGradients& in) {
  const int64_t grains = CeilDiv(in.lines, in.grain_lines);
  for (int64_t first = in.mine.begin; first < in.mine.end; first += kColumns / 2) {
    const int64_t n = std::min(kColumns / 2, in.mine.end - first);
    // The first `n` sums are the scale's, and the others the bias's.
    const auto add = [&](int64_t line, float* sums) HWY_ATTR {
      const float* const x = in.x + line * in.channels + first;
      const float* const dy = in.dy + line * in.channels + first;
      const auto with = [=](auto standard_of) HWY_ATTR {
        Across(n, [=](int64_t c) HWY_ATTR {
          sums[c] = std::fma(dy[c], standard_of(c)(x[c]), sums[c]);
          sums[n + c] += dy[c];
        });
      };
      if (!in.saved.by_channel)
        return with([same = in.saved.At(line, 0)](int64_t) HWY_ATTR { return same; });
      const float* const means = in.saved.MeansOf(line) + first;
      with([means, inverses = means + in.saved.to_inverse](int64_t c) HWY_ATTR {
        return Standardizer{means[c], inverses[c]};
      });
    };
    ColumnTrees trees(2 * n);
    for (int64_t grain = 0; grain < grains; ++grain) {
      ColumnDots({grain * in.grain_lines, std::min((grain + 1) * in.grain_lines, in.lines)}, 2 * n,
                 trees.next(), add);
      trees.Push(MergesAfter(grain, grains));
    }
    if (in.scale != nullptr) std::copy_n(trees.root(), n, in.scale + first);
    if (in.bias != nullptr) std::copy_n(trees.root() + n, n, in.bias + first);
  }
}
