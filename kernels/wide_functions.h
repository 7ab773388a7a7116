// exp, log, log1p and tanh in binary64, within a few units in the last place. They are made of
// operations that IEEE 754 fixes, and have no branch, so a compiler can put them on vectors.

#ifndef SAMESUM_KERNELS_WIDE_FUNCTIONS_H_
#define SAMESUM_KERNELS_WIDE_FUNCTIONS_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "kernels/elementary.h"

namespace samesum {
namespace elementary {

inline constexpr double kRestOfLn2 = 0x1.abc9e3b39803fp-56;

// (exp(r) - 1) / r, for |r| <= ln(2) / 2.
inline constexpr portable::array<double, 13> kWideExpSeries = {1.0 / 6227020800,
                                                               1.0 / 479001600,
                                                               1.0 / 39916800,
                                                               1.0 / 3628800,
                                                               1.0 / 362880,
                                                               1.0 / 40320,
                                                               1.0 / 5040,
                                                               1.0 / 720,
                                                               1.0 / 120,
                                                               1.0 / 24,
                                                               1.0 / 6,
                                                               1.0 / 2,
                                                               1};

// See kLogSeries.
inline constexpr portable::array<double, 11> kWideLogSeries = {
    2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11,
    2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3,  2};

// 2^k, for a whole k from -1022 to 1023.
SAMESUM_PORTABLE double PowerOfTwo(double k) {
  return BitCast<double>((BitCast<uint64_t>(k + kRoundingShift) + 1023) << 52);
}

// exp(x) = 2^k (1 + excess)
struct WidePower {
  double k, excess;
};

SAMESUM_PORTABLE WidePower WidePowerOf(double x) {
  const double k = (x * kLog2E + kRoundingShift) - kRoundingShift;
  const double r = std::fma(-k, double{kRestOfLn2}, std::fma(-k, double{kLn2}, x));
  return {k, r * Polynomial<kWideExpSeries>(r)};
}

}  // namespace elementary

SAMESUM_PORTABLE double WideExp(double x) {
  namespace e = elementary;
  const auto [k, excess] = e::WidePowerOf(Min(Max(x, -750.0), 710.0));
  // In two steps, so that the result may be subnormal or infinite.
  const double half = std::floor(k / 2);
  return (1 + excess) * e::PowerOfTwo(half) * e::PowerOfTwo(k - half);
}

SAMESUM_PORTABLE double WideTanh(double x) {
  namespace e = elementary;
  const auto [k, excess] = e::WidePowerOf(2 * Min(std::abs(x), 20.0));
  const double g = std::fma(e::PowerOfTwo(k), excess, e::PowerOfTwo(k) - 1);
  return std::copysign(g / (g + 2), x);
}

SAMESUM_PORTABLE double WideLog(double x) {
  namespace e = elementary;
  constexpr double kInfinity = portable::numeric_limits<double>::infinity();
  constexpr auto kOne = BitCast<uint64_t>(1.0);
  constexpr auto kLeast = BitCast<uint64_t>(double{e::kSqrtHalf});
  const bool tiny = x < 0x1p-1000;
  // This carries into the exponent exactly where the mantissa reaches sqrt(2).
  const uint64_t moved = BitCast<uint64_t>(tiny ? x * 0x1p100 : x) + (kOne - kLeast);
  const double k = BitCast<double>(moved >> 52 | BitCast<uint64_t>(0x1p52)) -
                   (tiny ? 0x1p52 + 1123 : 0x1p52 + 1023);
  const auto m = BitCast<double>((moved & ((uint64_t{1} << 52) - 1)) + kLeast);
  const double s = (m - 1) / (m + 1);
  const double y =
      std::fma(k, double{e::kLn2}, k * e::kRestOfLn2 + s * e::Polynomial<e::kWideLogSeries>(s * s));
  const double edge = x == 0 ? -kInfinity : x > 0 ? kInfinity : double{kCanonicalNan};
  return x > 0 && x < kInfinity ? y : edge;
}

SAMESUM_PORTABLE double WideLog1p(double x) {
  const double u = 1 + x;
  const double lost = u > 0 && u < 0x1p60 ? (x - (u - 1)) / u : 0;
  return u == 1 ? x : WideLog(u) + lost;
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_WIDE_FUNCTIONS_H_
