#ifndef SAMESUM_KERNELS_EXP2_H_
#define SAMESUM_KERNELS_EXP2_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"

namespace samesum {

inline constexpr float kLog2OfE = 0x1.715476p+0F;

// Powers below this one count as zero. That keeps subnormals, which some processors handle slowly,
// out of the products that follow.
inline constexpr float kLeastPower = -100;

// 2^x for x <= 0, within about one unit in the last place, and exact for a whole x. It is all
// float32 and has no branch, so it costs a fraction of the correctly rounded Exp.
SAMESUM_PORTABLE float Exp2(float x) {
  // Adding this rounds to a whole number, and leaves that in the sum's lowest bits.
  constexpr float kShift = 0x1.8p23F;
  const float shifted = x + kShift;
  const float f = x - (shifted - kShift);
  float p = 0x1.41fbbcp-13F;
  p = std::fma(p, f, 0x1.5f3e54p-10F);
  p = std::fma(p, f, 0x1.3b2d4cp-7F);
  p = std::fma(p, f, 0x1.c6aee8p-5F);
  p = std::fma(p, f, 0x1.ebfbdcp-3F);
  p = std::fma(p, f, 0x1.62e43p-1F);
  p = std::fma(p, f, 1.0F);
  const auto power = BitCast<float>(((BitCast<uint32_t>(shifted) << 23) + (127U << 23)));
  return x < kLeastPower ? 0 : p * power;
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_EXP2_H_
