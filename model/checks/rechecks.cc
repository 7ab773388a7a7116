#include "model/checks/rechecks.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace samesum {

void HashInShares(const Device& device, const PassThreads& threads, std::span<float> values,
                  uint64_t* digests) {
  // On a processor, so few that the second kernel finds them in the cache.
  const int64_t n = std::ssize(values);
  const int64_t at_once = device.place().gpu == nullptr ? kDigestBlock : RoundUp(n, kDigestBlock);
  threads.Run([&](Share share) {
    thread_local NonFinite ignored;
    const Range mine = share.Of(CeilDiv(n, at_once));
    for (int64_t at = mine.begin * at_once; at < std::min(mine.end * at_once, n); at += at_once) {
      device.Check(std::min(at_once, n - at), &values[at], ignored);
      device.DigestBlocks(std::min(at_once, n - at), &values[at], digests + at / kDigestBlock);
    }
  });
}

Rechecks::Rechecks(const Layout& layout, const Device& device, PassThreads threads)
    : device_(device), threads_(threads) {
  for (const Layout::Block& block : layout.blocks) {
    block_digests_.resize(
        std::max(std::ssize(block_digests_), CeilDiv(block.range.size(), kDigestBlock)));
    array_digests_.resize(std::max(array_digests_.size(), block.arrays.size()));
  }
}

void Rechecks::Clear() { outcome_ = std::optional<v1::Divergence>(); }

uint64_t Rechecks::DigestOf(std::span<float> values) {
  HashInShares(device_, threads_, values, block_digests_.data());
  if (const absl::Status done = device_.Wait(); !done.ok()) outcome_ = done;
  return CombineDigests(std::span(block_digests_).first(CeilDiv(std::ssize(values), kDigestBlock)));
}

void Rechecks::Repeat(const Layout::Block& block, float* first, absl::FunctionRef<void()> write) {
  const auto digest_of = [&](size_t k) {
    const Range range = block.arrays[k].range;
    return DigestOf(std::span(first + (range.begin - block.range.begin), range.size()));
  };
  for (size_t k = 0; k < block.arrays.size(); ++k) array_digests_[k] = digest_of(k);
  write();
  for (size_t k = 0; k < block.arrays.size(); ++k) {
    if (digest_of(k) != array_digests_[k] && searching())
      outcome_->emplace().set_tensor(block.arrays[k].name);
  }
}

void Rechecks::Compare(const std::string& tensor, std::span<float> counted,
                       std::span<float> again) {
  if (counted.empty() || DigestOf(counted) == DigestOf(again) || !searching()) return;
  const auto record = [&](std::span<float> values) {
    return Evidence{ArrayRecord::Of(device_, {tensor, values.data(), std::ssize(values)})};
  };
  outcome_ = FirstDifference(record(counted), record(again));
}

}  // namespace samesum
