// Test values, and comparison by bits.

#ifndef SAMESUM_TESTS_SUPPORT_VALUES_H_
#define SAMESUM_TESTS_SUPPORT_VALUES_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "base/status.h"

namespace samesum {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// Outputs start as this, so that one left unwritten shows.
inline constexpr float kUnwritten = -12345.678F;

// A seeded source that gives the same values with every standard library.
class Rng {
 public:
  explicit Rng(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }

  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }

  template <typename T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }

  // Both signs, full mantissas and magnitudes from 2^-spread to 2^spread: a wrong order shows.
  std::vector<float> Mixed(int64_t n, int spread = 12) {
    std::vector<float> values(n);
    for (float& value : values) {
      const auto exponent = static_cast<uint32_t>(127 + Between(-spread, spread));
      value =
          std::bit_cast<float>((static_cast<uint32_t>(engine_()) & 0x807FFFFF) | exponent << 23);
    }
    return values;
  }

  // Replaces about one value in `rarity` with one of `specials`.
  void Sprinkle(std::span<float> values, int rarity, std::initializer_list<float> specials) {
    for (float& value : values) {
      if (Between(1, rarity) == 1) value = OneOf(specials);
    }
  }

 private:
  std::mt19937_64 engine_;
};

// Equal bits, where any NaN equals any other.
inline ::testing::AssertionResult SameBits(const std::vector<float>& actual,
                                           const std::vector<float>& expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::bit_cast<uint32_t>(actual[i]) != std::bit_cast<uint32_t>(expected[i]) &&
        !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return ::testing::AssertionFailure()
             << absl::StrFormat("element %d is %a, not %a", i, actual[i], expected[i]);
    }
  }
  return ::testing::AssertionSuccess();
}

// The message of a failure, for matching with HasSubstr.
template <typename T>
std::string ErrorOf(const T& result) {
  return StatusOf(result).ok() ? "no error" : MessageOf(StatusOf(result));
}

}  // namespace samesum

#define EXPECT_OK(result) EXPECT_EQ(::samesum::StatusOf(result), absl::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(::samesum::StatusOf(result), absl::OkStatus())

#endif  // SAMESUM_TESTS_SUPPORT_VALUES_H_
