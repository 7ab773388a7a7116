// Correct rounding takes binary64, and now and then the scalar function.

void Run(const LogarithmValues& in) {
  MapWidened(
      in.n, in.y, [](Widened v) HWY_ATTR { return VectorLog(v); }, in.x);
}
