// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a function of an address.

#ifndef SAMESUM_KERNELS_PHILOX_H_
#define SAMESUM_KERNELS_PHILOX_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

using PhiloxBlock = portable::array<uint32_t, 4>;
using PhiloxKey = portable::array<uint32_t, 2>;

inline constexpr int kPhiloxRounds = 10;
inline constexpr portable::array<uint32_t, 2> kPhiloxMultipliers = {0xD2511F53, 0xCD9E8D57};
inline constexpr portable::array<uint32_t, 2> kPhiloxKeySteps = {0x9E3779B9, 0xBB67AE85};

SAMESUM_PORTABLE constexpr PhiloxBlock Philox(PhiloxBlock counter, PhiloxKey key) {
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const uint64_t first = uint64_t{kPhiloxMultipliers[0]} * counter[0];
    const uint64_t second = uint64_t{kPhiloxMultipliers[1]} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key[0], static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key[1], static_cast<uint32_t>(first)};
    key = {key[0] + kPhiloxKeySteps[0], key[1] + kPhiloxKeySteps[1]};
  }
  return counter;
}

// What random numbers are for. The values are part of the numerics.
enum class Purpose : uint8_t {
  kInitialWeights = 1,
  kShuffle = 2,
  kDropout = 3,
  kSyntheticData = 4,
  kAudit = 5,  // It decides no bit.
  kNamedDropout = 6,
  kSampling = 7,
  kPortable = 8
};

// A multiple of 2^-24 in [0, 1).
SAMESUM_PORTABLE constexpr float Uniform(uint32_t bits) {
  return static_cast<float>(bits >> 8) * 0x1p-24F;
}

// A numbered sequence of random blocks.
struct RandomAddress {
  uint64_t seed = 0;
  Purpose purpose = Purpose::kInitialWeights;
  uint32_t layer = 0;  // Below 2^24.
  uint32_t round = 0;  // The step, epoch or attempt.

  SAMESUM_PORTABLE constexpr PhiloxKey Key() const {
    return {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  }
  SAMESUM_PORTABLE constexpr PhiloxBlock Counter(uint64_t index) const {
    return {static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32), round,
            static_cast<uint32_t>(purpose) << 24 | layer};
  }
  SAMESUM_PORTABLE constexpr PhiloxBlock At(uint64_t index) const {
    return Philox(Counter(index), Key());
  }
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_PHILOX_H_
