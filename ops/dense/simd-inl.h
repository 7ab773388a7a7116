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
