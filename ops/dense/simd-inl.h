void Run(const Normalize& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    float* const unit = in.unit + line * in.n;
    const float norm = std::sqrt(TreeOver(in.n, [=](int64_t i) HWY_ATTR { return x[i] * x[i]; }));
    Across(in.n, [=](int64_t i) HWY_ATTR { unit[i] = x[i] / norm; });
    in.norms[line] = norm;
  }
}

void Run(const NormalizeGradient& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const unit = in.unit + line * in.n;
    float* const g = in.gradient + line * in.n;
    const float along = TreeOver(in.n, [=](int64_t i) HWY_ATTR { return g[i] * unit[i]; });
    Across(in.n, [=, norm = in.norms[line]](int64_t i)
                     HWY_ATTR { g[i] = (g[i] - along * unit[i]) / norm; });
  }
}

void Run(const BiasGradient& in) {
  const int64_t grains = CeilDiv(in.lines, in.grain_lines);
  for (int64_t at = in.mine.begin; at < in.mine.end; at += kColumns) {
    const int64_t n = std::min(kColumns, in.mine.end - at);
    ColumnTrees trees(n);
    for (int64_t grain = 0; grain < grains; ++grain) {
      const Range lines{grain * in.grain_lines, std::min((grain + 1) * in.grain_lines, in.lines)};
      ColumnDots(lines, n, trees.next(), [&](int64_t line, float* sums) HWY_ATTR {
        Across(n, [=, dy = in.dy + line * in.n + at](int64_t i) HWY_ATTR { sums[i] += dy[i]; });
      });
      trees.Push(MergesAfter(grain, grains));
    }
    std::copy_n(trees.root(), n, in.db + at);
  }
}
