#ifndef SAMESUM_KERNELS_EXACT_SUM_H_
#define SAMESUM_KERNELS_EXACT_SUM_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

// A sum of IEEE numbers with no error at all: an integer, in units of the least subnormal. Its
// digits have 32 bits but are held in 64, so that kMaxLeaves terms need no carry before the end.
template <int kFraction, int kExponent>
class ExactSum {
 public:
  static SAMESUM_PORTABLE ExactSum Of(uint64_t bits) {
    const bool negative = (bits & kSign) != 0;
    const uint64_t magnitude = bits & ~kSign;
    ExactSum sum{};
    sum.seen_ = bits == kSign ? 0 : kNotMinusZero;
    if (magnitude >= kInfinity) {
      sum.seen_ = magnitude > kInfinity ? kNan : negative ? kMinusInfinity : kPlusInfinity;
      return sum;
    }
    const uint64_t shift = Max<uint64_t>(magnitude >> kFraction, 1) - 1;
    const __uint128_t shifted = __uint128_t{magnitude - (shift << kFraction)} << (shift % 32);
    for (int i = 0; i < 3; ++i) {
      const int64_t digit = static_cast<uint32_t>(shifted >> (32 * i));
      sum.digits_[shift / 32 + i] = negative ? -digit : digit;
    }
    return sum;
  }

  friend SAMESUM_PORTABLE ExactSum operator+(ExactSum a, const ExactSum& b) {
    for (int i = 0; i < kDigits; ++i) a.digits_[i] += b.digits_[i];
    a.seen_ |= b.seen_;
    return a;
  }

  // The bits of the nearest number. A tie goes to the even one.
  SAMESUM_PORTABLE uint64_t Rounded() const {
    if ((seen_ & kNan) == kNan) return kInfinity | uint64_t{1} << (kFraction - 1);
    if ((seen_ & kNan) != 0) return kInfinity | ((seen_ & kMinusInfinity) != 0 ? kSign : 0);
    if (seen_ == 0) return kSign;
    portable::array<uint32_t, kDigits> magnitude;
    const bool negative = Carry(1, magnitude) < 0;
    if (negative) Carry(-1, magnitude);

    int top = kDigits - 1;
    while (top > 2 && magnitude[top] == 0) --top;
    const int low = top - 2;
    const uint64_t upper = uint64_t{magnitude[top]} << 32 | magnitude[top - 1];
    __uint128_t window = __uint128_t{upper} << 32 | magnitude[low];
    // With digits below it, the window has bits to spare, and its last can stand for them.
    for (int i = 0; i < low; ++i) window |= magnitude[i] != 0 ? 1 : 0;

    const int length = upper != 0 ? 32 + BitWidth(upper) : BitWidth(magnitude[low]);
    const int dropped = Max(length - (kFraction + 1), 0);
    if (dropped > 0) window += (__uint128_t{1} << (dropped - 1)) - 1 + (window >> dropped & 1);
    const uint64_t exponent = dropped + 32 * low;
    // The leading one, or a carry out of it, adds itself to the exponent.
    const uint64_t bits = (exponent << kFraction) + static_cast<uint64_t>(window >> dropped);
    return Min(bits, uint64_t{kInfinity}) | (negative ? kSign : 0);
  }

 private:
  static constexpr int kDigits = (kFraction + (1 << kExponent) + 29) / 32 + 1;
  static constexpr uint64_t kSign = uint64_t{1} << (kFraction + kExponent);
  static constexpr uint64_t kInfinity = kSign - (uint64_t{1} << kFraction);
  // A NaN counts as both infinities.
  static constexpr uint64_t kPlusInfinity = 1, kMinusInfinity = 2, kNan = 3, kNotMinusZero = 4;

  // Writes `sign` times the sum in two's complement, and returns what is carried out.
  SAMESUM_PORTABLE int64_t Carry(int sign, portable::array<uint32_t, kDigits>& digits) const {
    int64_t carry = 0;
    for (int i = 0; i < kDigits; ++i) {
      carry += sign * digits_[i];
      digits[i] = static_cast<uint32_t>(carry);
      carry >>= 32;
    }
    return carry;
  }

  portable::array<int64_t, kDigits> digits_;
  uint64_t seen_;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_EXACT_SUM_H_
