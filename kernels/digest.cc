#include "kernels/digest.h"

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // The same functions, on the widest vectors present.
#else
#include <xxhash.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace samesum {

uint64_t DigestBlock(std::span<const float> values) {
  return XXH3_64bits(values.data(), values.size_bytes());
}

uint64_t DigestBytes(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t CombineDigests(std::span<const uint64_t> digests) {
  return XXH3_64bits(digests.data(), digests.size_bytes());
}

uint64_t DigestArray(std::span<const float> values) {
  std::vector<uint64_t> digests;
  std::array<float, kDigestBlock> block{};
  for (size_t at = 0; at < values.size(); at += block.size()) {
    const size_t size = std::min(block.size(), values.size() - at);
    std::ranges::transform(values.subspan(at, size), block.begin(),
                           [](float x) { return std::isnan(x) ? kCanonicalNan : x; });
    digests.push_back(DigestBlock({block.data(), size}));
  }
  return CombineDigests(digests);
}

}  // namespace samesum
