void Run(const Dropout& in) {
  constexpr int64_t kAtOnce = 1024;
  alignas(64) float draws[kAtOnce];
  for (int64_t at = 0; at < in.n; at += kAtOnce) {
    const int64_t count = std::min(kAtOnce, in.n - at);
    FillUniform(in.address, in.first + at, 0, 1, {draws, draws + count});
    Across(count, [rule = in.rule, x = in.x + at, y = in.y + at, u = +draws](int64_t i)
                      HWY_ATTR { y[i] = rule(x[i], u[i]); });
  }
}

void Run(const DropoutByName& in) {
  for (int64_t line = in.lines.begin; line < in.lines.end; ++line) {
    Run(Dropout{in.draws.OfRow(line / in.positions), NamedDraws::FirstOf(line % in.positions),
                in.rule, in.channels, in.x + line * in.channels, in.y + line * in.channels});
  }
}
