// Numbers of about 104 bits, as the unevaluated sum of two binary64 values.

#ifndef SAMESUM_KERNELS_DOUBLE_DOUBLE_H_
#define SAMESUM_KERNELS_DOUBLE_DOUBLE_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"

namespace samesum {

struct DoubleDouble {
  double high = 0;
  double low = 0;
};

// a + b without error (Knuth).
SAMESUM_PORTABLE DoubleDouble TwoSum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

SAMESUM_PORTABLE DoubleDouble operator+(DoubleDouble a, DoubleDouble b) {
  const DoubleDouble sum = TwoSum(a.high, b.high);
  return TwoSum(sum.high, sum.low + (a.low + b.low));
}

SAMESUM_PORTABLE DoubleDouble operator*(DoubleDouble a, DoubleDouble b) {
  const double product = a.high * b.high;
  return TwoSum(product, std::fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}

SAMESUM_PORTABLE DoubleDouble operator/(DoubleDouble a, DoubleDouble b) {
  const double quotient = a.high / b.high;
  const DoubleDouble remainder = a + b * DoubleDouble{-quotient};
  return TwoSum(quotient, remainder.high / b.high);
}

// Rounds once. An inexact `high` first moves to its odd neighbour, which is never a tie.
SAMESUM_PORTABLE float RoundToFloat(DoubleDouble x) {
  auto bits = BitCast<uint64_t>(x.high);
  if (x.low != 0 && bits % 2 == 0) bits = (x.low > 0) == (x.high > 0) ? bits + 1 : bits - 1;
  return static_cast<float>(BitCast<double>(bits));
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_DOUBLE_DOUBLE_H_
