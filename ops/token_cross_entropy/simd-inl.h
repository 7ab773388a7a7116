// Whichever element wins against a NaN, that NaN reaches the sum, and from there every output.
inline float LargestLogit(int64_t n, const float* x) {
  const Floats d;
  auto lanes = hn::Set(d, x[0]);
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) lanes = hn::Max(lanes, hn::LoadU(d, x + i));
  float largest = hn::GetLane(hn::MaxOfLanes(d, lanes));
  for (; i < n; ++i) largest = std::max(largest, x[i]);
  return largest;
}

void Run(const TokenLoss& in) {
  for (int64_t line = 0; line < in.lines; ++line) {
    const float* const x = in.x + line * in.n;
    float* const dx = in.dx + line * in.n;
    const int32_t target = in.targets[line];
    if (target == kNotCounted) {
      Reference(TokenLoss{1, in.n, x, &target, in.losses + line, dx});
      continue;
    }
    const float largest = LargestLogit(in.n, x);
    const float of_target = x[target] - largest;
    const float s = TreeOver(
        in.n, [=](int64_t i) HWY_ATTR { return dx[i] = TokenLoss::Weight(x[i], largest); });
    in.losses[line] = Log(s) - of_target;
    Across(in.n, [dx, inverse = 1 / s](int64_t i) HWY_ATTR { dx[i] *= inverse; });
    dx[target] -= 1;
  }
}
