void Run(const SoftmaxOfLines& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    float* const y = in.y + line * in.n;
    const float top = LargestOf(in.n, x);
    const auto power = [=](int64_t i) HWY_ATTR { return SoftmaxOfLines::Power(x[i] - top); };
    if (in.logarithms) {
      const float last = Log(TreeOver(in.n, power));
      Across(in.n, [=](int64_t i) HWY_ATTR { y[i] = (x[i] - top) - last; });
    } else {
      const float last = 1 / TreeOver(in.n, [=](int64_t i) HWY_ATTR { return y[i] = power(i); });
      Across(in.n, [=](int64_t i) HWY_ATTR { y[i] *= last; });
    }
  }
}

void Run(const SoftmaxOfLinesGradient& in) {
  for (int64_t at = 0; at < in.lines * in.n; at += in.n) {
    const float sum = TreeOver(in.n, [=](int64_t i) HWY_ATTR { return in.Term(at + i); });
    Across(in.n, [=](int64_t i) HWY_ATTR { in.dx[at + i] = in.Gradient(at + i, sum); });
  }
}
