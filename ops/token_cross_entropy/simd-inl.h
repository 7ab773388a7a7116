void Run(const TokenLoss& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    float* const dx = in.dx + line * in.n;
    const int32_t target = in.targets[line];
    if (target == kNotCounted) {
      Reference(TokenLoss{1, in.n, x, &target, in.losses + line, dx});
      continue;
    }
    const float largest = LargestOf(in.n, x);
    const float of_target = x[target] - largest;
    const float s = TreeOver(
        in.n, [=](int64_t i) HWY_ATTR { return dx[i] = TokenLoss::Weight(x[i], largest); });
    in.losses[line] = Log(s) - of_target;
    Across(in.n, [dx, inverse = 1 / s](int64_t i) HWY_ATTR { dx[i] *= inverse; });
    dx[target] -= 1;
  }
}

void Run(const WeighLines& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    Across(in.n, [x = in.x + line * in.n, weight = in.weights[line]](int64_t i)
                     HWY_ATTR { x[i] *= weight; });
  }
}

void Run(const TemperedWeights& in) { Across(in.n, in); }
