#include "kernels/elementary.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "kernels/digest.h"
#include "kernels/double_double.h"

namespace samesum {
namespace {

using elementary::kLn2;

constexpr DoubleDouble kPreciseLn2 = {kLn2, 0x1.abc9e3b39803fp-56};

double Horner(std::span<const double> series, double x) {
  double sum = 0;
  for (const double coefficient : series) sum = sum * x + coefficient;
  return sum;
}

// The rounded value of whatever `estimate` estimates, if its error leaves no doubt.
std::optional<float> RoundIfCertain(double estimate) {
  const auto low = static_cast<float>(estimate * (1 - elementary::kEstimateError));
  const auto high = static_cast<float>(estimate * (1 + elementary::kEstimateError));
  return low == high ? std::optional(low) : std::nullopt;
}

// log(u) = e ln(2) + 2 atanh(s), where u = 2^e m and s = (m - 1) / (m + 1).
float LogOfDouble(double u) {
  if (std::isnan(u) || u < 0) return kCanonicalNan;
  if (u == 0) return -std::numeric_limits<float>::infinity();
  if (std::isinf(u)) return std::numeric_limits<float>::infinity();

  const auto bits = std::bit_cast<int64_t>(u);
  const int64_t exponent = (bits - std::bit_cast<int64_t>(elementary::kSqrtHalf)) >> 52;
  const auto m = std::bit_cast<double>(bits - (exponent << 52));
  const auto e = static_cast<double>(exponent);
  const double s = (m - 1) / (m + 1);
  if (const auto y = RoundIfCertain(e * kLn2 + s * Horner(elementary::kLogSeries, s * s)))
    return *y;

  const DoubleDouble precise_s = DoubleDouble{m - 1} / ExactSum(m, 1);
  DoubleDouble sum;
  for (int n = 41; n >= 1; n -= 2) {
    sum = sum * precise_s * precise_s + DoubleDouble{2} / DoubleDouble{static_cast<double>(n)};
  }
  return RoundToFloat(DoubleDouble{e} * kPreciseLn2 + precise_s * sum);
}

// exp(x) = 2^k exp(r), where r = x - k ln(2).
struct Reduced {
  explicit Reduced(double x)
      : x(x),
        k((x * elementary::kLog2E + elementary::kRoundingShift) - elementary::kRoundingShift),
        r(x - k * kLn2),
        scale(std::bit_cast<double>((static_cast<int64_t>(k) + 1023) << 52)) {}

  DoubleDouble PreciseExp() const {
    const DoubleDouble precise_r = DoubleDouble{x} + DoubleDouble{-k} * kPreciseLn2;
    DoubleDouble sum{1};
    for (int n = 22; n >= 1; --n)
      sum = sum * precise_r / DoubleDouble{static_cast<double>(n)} + DoubleDouble{1};
    return sum * DoubleDouble{scale};
  }

  double x, k, r, scale;
};

}  // namespace

float Exp(float x) {
  if (std::isnan(x)) return kCanonicalNan;
  const Reduced a(std::clamp(x, elementary::kExpLowest, elementary::kExpHighest));
  if (const auto y = RoundIfCertain(a.scale * Horner(elementary::kExpSeries, a.r))) return *y;
  return RoundToFloat(a.PreciseExp());
}

// tanh(x) = e / (e + 2), where e = exp(2 x) - 1. The series leaves out its own 1, which would
// cancel.
float Tanh(float x) {
  if (std::isnan(x)) return kCanonicalNan;
  if (std::abs(x) < elementary::kTanhIdentity) return x;
  const Reduced a(2 * std::min(std::abs(x), elementary::kTanhFlat));
  const double e =
      a.scale * a.r * Horner(std::span(elementary::kExpSeries).first<10>(), a.r) + (a.scale - 1);
  if (const auto y = RoundIfCertain(e / (e + 2))) return std::copysign(*y, x);
  const DoubleDouble power = a.PreciseExp();
  return std::copysign(RoundToFloat((power + DoubleDouble{-1}) / (power + DoubleDouble{1})), x);
}

float Log(float x) { return LogOfDouble(x); }

float Log1p(float x) { return std::abs(x) < elementary::kLog1pIdentity ? x : LogOfDouble(1.0 + x); }

}  // namespace samesum
