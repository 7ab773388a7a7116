// exp, log, log1p and tanh, correctly rounded: each gives the exact value rounded once to binary32.
//
// A polynomial in binary64 comes within kEstimateError of the exact value. If both ends of that
// interval round to one binary32, that is the answer. About once in 20,000 inputs they do not, and
// a series with twice the precision decides. tests/kernels/check_elementary.cc proves the result
// on all 2^32 inputs.

#ifndef SAMESUM_KERNELS_ELEMENTARY_H_
#define SAMESUM_KERNELS_ELEMENTARY_H_

#include <array>
#include <cstdint>

namespace samesum {

float Exp(float x);
float Log(float x);
float Log1p(float x);
float Tanh(float x);

// What the vector versions share with the scalar ones.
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
inline constexpr std::array<double, 11> kExpSeries = {
    1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120,
    1.0 / 24,      1.0 / 6,      1.0 / 2,     1,          1};

// log(m) / s as a series in s^2, with s = (m - 1) / (m + 1) and m within a factor sqrt(2) of 1.
inline constexpr std::array<double, 8> kLogSeries = {2.0 / 15, 2.0 / 13, 2.0 / 11, 2.0 / 9,
                                                     2.0 / 7,  2.0 / 5,  2.0 / 3,  2};

}  // namespace elementary
}  // namespace samesum

#endif  // SAMESUM_KERNELS_ELEMENTARY_H_
