// Correctly rounded results that owe nothing to samesum's own code.

#ifndef SAMESUM_TESTS_KERNELS_ORACLE_H_
#define SAMESUM_TESTS_KERNELS_ORACLE_H_

#include <mpfr.h>

#include <array>
#include <cmath>

namespace samesum {

struct Oracle {
  const char* name;
  double (*estimate)(double);
  int (*exact)(mpfr_ptr, mpfr_srcptr, mpfr_rnd_t);

  float Exact(float x) const {
    MPFR_DECL_INIT(value, 200);
    mpfr_set_flt(value, x, MPFR_RNDN);
    exact(value, value, MPFR_RNDN);
    return mpfr_get_flt(value, MPFR_RNDN);
  }

  // libm's binary64 result decides, unless an error of 250 units in its last place could matter.
  float operator()(float x) const {
    const double y = estimate(x);
    const auto low = static_cast<float>(y * (1 - 0x1p-44));
    return std::isnan(y) || low == static_cast<float>(y * (1 + 0x1p-44)) ? low : Exact(x);
  }
};

inline const std::array<Oracle, 4> kOracles = {{
    {"tanh", [](double x) { return std::tanh(x); }, &mpfr_tanh},
    {"exp", [](double x) { return std::exp(x); }, &mpfr_exp},
    {"log", [](double x) { return std::log(x); }, &mpfr_log},
    {"log1p", [](double x) { return std::log1p(x); }, &mpfr_log1p},
}};

}  // namespace samesum

#endif  // SAMESUM_TESTS_KERNELS_ORACLE_H_
