// float16 and bfloat16, converted in integer code so that every processor gives the same bits.

#ifndef SAMESUM_BASE_HALF_H_
#define SAMESUM_BASE_HALF_H_

#include <bit>
#include <cstdint>

namespace samesum {

struct Float16 {
  uint16_t bits;

  // Exact.
  explicit constexpr operator float() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t magnitude = bits & 0x7FFFU;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t rebiased = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
    return std::bit_cast<float>(sign | (magnitude < 0x400 ? subnormal : rebiased));
  }
};

struct BFloat16 {
  uint16_t bits;

  // Exact.
  explicit constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace samesum

#endif  // SAMESUM_BASE_HALF_H_
