#include "kernels/random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <optional>

#include "kernels/elementary.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {
namespace {

// Calls `use(i, address.At(i))` for `count` blocks from `first` on, making them with vector code.
template <typename Use>
void ForEachRandomBlock(const RandomAddress& address, int64_t count, Use use, int64_t first = 0) {
  std::array<PhiloxBlock, 256> blocks{};
  for (int64_t at = 0; at < count; at += std::ssize(blocks)) {
    const int64_t size = std::min(std::ssize(blocks), count - at);
    FastestCpu().RandomBlocks(address, first + at, size, blocks.data());
    for (int64_t i = 0; i < size; ++i) use(first + at + i, blocks[i]);
  }
}

// One attempt of Marsaglia's polar method.
std::optional<float> TryNormal(const PhiloxBlock& bits, float limit) {
  const float u = 2 * Uniform(bits[0]) - 1;
  const float v = 2 * Uniform(bits[1]) - 1;
  const float s = u * u + v * v;
  if (s == 0 || s >= 1) return std::nullopt;
  const float z = u * std::sqrt(-2 * Log(s) / s);
  return std::abs(z) <= limit ? std::optional(z) : std::nullopt;
}

}  // namespace

void FillNormal(RandomAddress address, float limit, std::span<float> values, int64_t first) {
  const FloatMode mode;
  address.round = 0;
  ForEachRandomBlock(
      address, std::ssize(values),
      [&](int64_t i, const PhiloxBlock& bits) {
        std::optional<float> z = TryNormal(bits, limit);
        for (RandomAddress retry = address; !z; z = TryNormal(retry.At(i), limit)) ++retry.round;
        values[i - first] = *z;
      },
      first);
}

void FillUniform(const RandomAddress& address, int64_t first, float low, float high,
                 std::span<float> values) {
  const FloatMode mode;
  std::array<PhiloxBlock, 256> blocks;
  while (!values.empty()) {
    const int64_t skipped = first % 4;
    const int64_t count = std::min(std::ssize(values), 4 * std::ssize(blocks) - skipped);
    FastestCpu().RandomBlocks(address, first / 4, CeilDiv(skipped + count, 4), blocks.data());
    std::memcpy(values.data(), reinterpret_cast<const uint32_t*>(blocks.data()) + skipped,
                count * sizeof(float));
    for (float& value : values.first(count))
      value = low + (high - low) * Uniform(std::bit_cast<uint32_t>(value));
    values = values.subspan(count);
    first += count;
  }
}

uint64_t SeedFor(uint64_t seed, std::string_view name) {
  const uint64_t words[] = {seed, DigestBytes(name)};
  return CombineDigests(words);
}

void ShuffleRows(uint64_t seed, uint32_t epoch, std::span<int64_t> order) {
  std::iota(order.begin(), order.end(), 0);
  const RandomAddress address{.seed = seed, .purpose = Purpose::kShuffle, .round = epoch};
  ForEachRandomBlock(address, std::ssize(order), [&](int64_t i, const PhiloxBlock& bits) {
    const __uint128_t fraction = uint64_t{bits[1]} << 32 | bits[0];
    std::swap(order[i], order[static_cast<size_t>(fraction * (i + 1) >> 64)]);
  });
}

}  // namespace samesum
