// Correct rounding takes binary64, and now and then the scalar function.

void Run(const SoftplusValues& in) {
  MapWidened(
      in.n, in.y,
      [](Widened v) HWY_ATTR { return hn::Add(UnlessAtMostZero(v, v), SoftplusTail(v)); }, in.x);
}

void Run(const SoftplusGradients& in) {
  MapWidened(
      in.n, in.dx, [](Widened x, Widened g) HWY_ATTR { return hn::Mul(g, VectorSigmoid(x)); },
      in.saved, in.dy);
}
