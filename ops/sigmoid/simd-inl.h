// Correct rounding takes binary64, and now and then the scalar function.

void Run(const SigmoidValues& in) {
  MapThroughExp(
      in.n, in.x, in.y, [](auto v) HWY_ATTR { return hn::Neg(hn::Abs(v)); },
      [](auto v, auto e) HWY_ATTR { return SigmoidFrom(v, e); });
}
