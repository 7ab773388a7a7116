// float16 and bfloat16, converted in integer code so that every processor gives the same bits.

#ifndef SAMESUM_BASE_HALF_H_
#define SAMESUM_BASE_HALF_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

// A tie goes to the even neighbour, and every NaN becomes the canonical one.

struct Float16 {
  uint16_t bits;

  // The caller holds a FloatMode.
  static SAMESUM_PORTABLE constexpr Float16 Nearest(float x) {
    const uint32_t sign = BitCast<uint32_t>(x) >> 16 & 0x8000U;
    const uint32_t magnitude = BitCast<uint32_t>(x) & 0x7FFFFFFFU;
    // Beside 0.5, the last place of a binary32 is worth what that of a subnormal is here.
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(magnitude) + 0.5F) - 0x3F000000U;
    const uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    const uint32_t rounded = magnitude < (113U << 23) ? subnormal
                             : normal < 0x7C00        ? normal
                                                      : 0x7C00;
    return {static_cast<uint16_t>(magnitude > 0x7F800000U ? 0x7E00 : sign | rounded)};
  }

  // Exact.
  explicit SAMESUM_PORTABLE constexpr operator float() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7FFFU;
    const auto subnormal = BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
    return BitCast<float>(sign | (magnitude < 0x400 ? subnormal : rebiased));
  }
};

struct BFloat16 {
  uint16_t bits;

  static SAMESUM_PORTABLE constexpr BFloat16 Nearest(float x) {
    const auto all = BitCast<uint32_t>(x);
    const uint32_t rounded = (all + 0x7FFF + (all >> 16 & 1)) >> 16;
    return {static_cast<uint16_t>((all & 0x7FFFFFFFU) > 0x7F800000U ? 0x7FC0 : rounded)};
  }

  // Exact.
  explicit SAMESUM_PORTABLE constexpr operator float() const {
    return BitCast<float>(uint32_t{bits} << 16);
  }
};

}  // namespace samesum

#endif  // SAMESUM_BASE_HALF_H_
