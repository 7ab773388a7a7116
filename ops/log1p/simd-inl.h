// Correct rounding takes binary64, and now and then the scalar function.

void Run(const LogOnePlusValues& in) {
  MapWidened(
      in.n, in.y, [](Widened v) HWY_ATTR { return VectorLog1p(v); }, in.x);
}
