// Digests of arrays. Blocks are hashed apart, so that threads and GPUs can share the work.

#ifndef SAMESUM_KERNELS_DIGEST_H_
#define SAMESUM_KERNELS_DIGEST_H_

#include <bit>
#include <cstdint>
#include <span>
#include <string_view>

namespace samesum {

static_assert(std::endian::native == std::endian::little, "digests and files are little-endian");

// Values in one block. Part of the numerics: changing it changes every ledger.
inline constexpr int64_t kDigestBlock = 4096;

// The one NaN that is hashed or leaves the system.
inline constexpr float kCanonicalNan = std::bit_cast<float>(0x7FC00000U);

struct NonFinite {
  int64_t nan = 0;
  int64_t inf = 0;

  bool any() const { return nan > 0 || inf > 0; }
  NonFinite& operator+=(NonFinite other) {
    nan += other.nan;
    inf += other.inf;
    return *this;
  }
  friend bool operator==(NonFinite, NonFinite) = default;
};

// The digest of at most kDigestBlock values, whose NaNs must be canonical.
uint64_t DigestBlock(std::span<const float> values);

uint64_t DigestBytes(std::string_view bytes);

// One digest for a list of them: an array's blocks, or a list of arrays.
uint64_t CombineDigests(std::span<const uint64_t> digests);

// The digest of a whole array, whose NaNs may be any.
uint64_t DigestArray(std::span<const float> values);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_DIGEST_H_
