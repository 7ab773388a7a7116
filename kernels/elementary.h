// exp, log, log1p and tanh, correctly rounded: each gives the exact value rounded once to binary32.
//
// A polynomial in binary64 comes within kEstimateError of the exact value. If both ends of that
// interval round to one binary32, that is the answer. About once in 20,000 inputs they do not, and
// a series with twice the precision decides. tests/kernels/check_elementary.cc proves the result
// on all 2^32 inputs.

#ifndef SAMESUM_KERNELS_ELEMENTARY_H_
#define SAMESUM_KERNELS_ELEMENTARY_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "kernels/digest.h"
#include "kernels/double_double.h"

namespace samesum {

namespace elementary {

// Relative. The polynomials' own errors are below 2^-41.
inline constexpr double kEstimateError = 0x1p-39;

inline constexpr double kLn2 = 0x1.62e42fefa39efp-1;
inline constexpr double kLog2E = 0x1.71547652b82fep+0;
inline constexpr double kSqrtHalf = 0x1.6a09e667f3bcdp-1;

// Adding this rounds a small number to an integer, and leaves that in the sum's lowest bits.
inline constexpr double kRoundingShift = 0x1.8p52;

// Beyond these, exp rounds to zero and to infinity.
inline constexpr float kExpLowest = -105;
inline constexpr float kExpHighest = 89;

// Below this magnitude log1p(x) rounds to x. From here on 1 + x is exact in binary64, until the 1
// no longer matters.
inline constexpr float kLog1pIdentity = 0x1p-25F;

// Below the first magnitude tanh(x) rounds to x, and from the second on to 1.
inline constexpr float kTanhIdentity = 0x1p-13F;
inline constexpr float kTanhFlat = 10;

// Taylor's series of exp(r) for |r| <= ln(2) / 2, highest power first.
inline constexpr portable::array<double, 11> kExpSeries = {
    1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
    1.0 / 24,      1.0 / 6,      1.0 / 2,     1,          1};

// log(m) / s as a series in s^2, with s = (m - 1) / (m + 1) and m within a factor sqrt(2) of 1.
inline constexpr portable::array<double, 8> kLogSeries = {2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9,
                                                          2.0 / 7,  2.0 / 5,  2.0 / 3,  2};

// The first `kTerms` coefficients of `kSeries`, by Horner's rule.
template <auto kSeries, size_t kTerms = kSeries.size()>
SAMESUM_PORTABLE double Polynomial(double x) {
  constexpr double kCoefficient = kSeries[kTerms - 1];
  if constexpr (kTerms == 1) {
    return kCoefficient;
  } else {
    return Polynomial<kSeries, kTerms - 1>(x) * x + kCoefficient;
  }
}

// Rounds `estimate`, and says whether its error leaves no doubt about the result.
SAMESUM_PORTABLE bool RoundIfCertain(double estimate, float& rounded) {
  rounded = static_cast<float>(estimate * (1 - kEstimateError));
  return rounded == static_cast<float>(estimate * (1 + kEstimateError));
}

SAMESUM_PORTABLE DoubleDouble PreciseLn2() { return {kLn2, 0x1.abc9e3b39803fp-56}; }

SAMESUM_RARE float PreciseLog(double e, double m) {
  const DoubleDouble s = DoubleDouble{m - 1} / TwoSum(m, 1);
  DoubleDouble sum;
  for (int n = 41; n >= 1; n -= 2) {
    sum = sum * s * s + DoubleDouble{2} / DoubleDouble{static_cast<double>(n)};
  }
  return RoundToFloat(DoubleDouble{e} * PreciseLn2() + s * sum);
}

// log(u) = e ln(2) + 2 atanh(s), where u = 2^e m and s = (m - 1) / (m + 1).
SAMESUM_PORTABLE float LogOfDouble(double u) {
  if (std::isnan(u) || u < 0) return kCanonicalNan;
  if (u == 0) return -portable::numeric_limits<float>::infinity();
  if (std::isinf(u)) return portable::numeric_limits<float>::infinity();
  const auto bits = BitCast<int64_t>(u);
  const int64_t exponent = (bits - BitCast<int64_t>(double{kSqrtHalf})) >> 52;
  const auto m = BitCast<double>(bits - (exponent << 52));
  const auto e = static_cast<double>(exponent);
  const double s = (m - 1) / (m + 1);
  float y = 0;
  return RoundIfCertain(e * kLn2 + s * Polynomial<kLogSeries>(s * s), y) ? y : PreciseLog(e, m);
}

// exp(x) = 2^k exp(r), where r = x - k ln(2).
struct Reduced {
  double x, k, r, scale;
};

SAMESUM_PORTABLE Reduced Reduce(double x) {
  const double k = (x * kLog2E + kRoundingShift) - kRoundingShift;
  return {x, k, x - k * kLn2, BitCast<double>((static_cast<int64_t>(k) + 1023) << 52)};
}

SAMESUM_RARE DoubleDouble PreciseExp(Reduced a) {
  const DoubleDouble r = DoubleDouble{a.x} + DoubleDouble{-a.k} * PreciseLn2();
  DoubleDouble sum{1};
  for (int n = 22; n >= 1; --n)
    sum = sum * r / DoubleDouble{static_cast<double>(n)} + DoubleDouble{1};
  return sum * DoubleDouble{a.scale};
}

}  // namespace elementary

// The order of max, max-pool and top-k.
SAMESUM_PORTABLE bool RanksAbove(float a, float b) {
  return std::isnan(a) ? !std::isnan(b) : a > b;
}

SAMESUM_PORTABLE float Exp(float x) {
  namespace e = elementary;
  if (std::isnan(x)) return kCanonicalNan;
  const e::Reduced a = e::Reduce(Min(Max(x, e::kExpLowest), e::kExpHighest));
  float y = 0;
  if (e::RoundIfCertain(a.scale * e::Polynomial<e::kExpSeries>(a.r), y)) return y;
  return RoundToFloat(e::PreciseExp(a));
}

// tanh(x) = g / (g + 2), where g = exp(2 x) - 1. The series leaves out its own 1, which would
// cancel.
SAMESUM_PORTABLE float Tanh(float x) {
  namespace e = elementary;
  if (std::isnan(x)) return kCanonicalNan;
  if (std::abs(x) < e::kTanhIdentity) return x;
  const e::Reduced a = e::Reduce(2 * Min(std::abs(x), e::kTanhFlat));
  const double g = a.scale * a.r * e::Polynomial<e::kExpSeries, 10>(a.r) + (a.scale - 1);
  float y = 0;
  if (e::RoundIfCertain(g / (g + 2), y)) return std::copysign(y, x);
  const DoubleDouble power = e::PreciseExp(a);
  return std::copysign(RoundToFloat((power + DoubleDouble{-1}) / (power + DoubleDouble{1})), x);
}

SAMESUM_PORTABLE float Log(float x) { return elementary::LogOfDouble(x); }

SAMESUM_PORTABLE float Log1p(float x) {
  return std::abs(x) < elementary::kLog1pIdentity ? x : elementary::LogOfDouble(1.0 + x);
}

SAMESUM_PORTABLE float Logistic(float x) {
  const float e = Exp(-std::abs(x));
  return (x >= 0 ? 1 : e) / (1 + e);
}

// log(1 + exp(x))
SAMESUM_PORTABLE float Log1pExp(float x) { return (x <= 0 ? 0 : x) + Log1p(Exp(-std::abs(x))); }

}  // namespace samesum

#endif  // SAMESUM_KERNELS_ELEMENTARY_H_
