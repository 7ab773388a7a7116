// Correct rounding takes binary64, and now and then the scalar function.

void Run(const ExponentialValues& in) { ExpOfArray(in.n, in.x, in.y); }
