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
  // All that a processor needs.
  for (const Layout::Block& block : layout.blocks) {
    pairs_.resize(std::max(pairs_.size(), block.arrays.size()));
    for (size_t k = 0; k < block.arrays.size(); ++k) {
      for (std::vector<uint64_t>* digests :
           {&pairs_[k].counted, &pairs_[k].again, &pairs_[0].counted, &pairs_[0].again})
        digests->reserve(CeilDiv(block.arrays[k].range.size(), kDigestBlock));
    }
  }
}

void Rechecks::Clear() {
  waiting_ = 0;
  finding_.reset();
}

Rechecks::Pair& Rechecks::NewPair(const std::string& tensor, int64_t size) {
  if (waiting_ == pairs_.size()) pairs_.emplace_back();
  Pair& pair = pairs_[waiting_++];
  pair.tensor = &tensor;
  pair.counted.resize(CeilDiv(size, kDigestBlock));
  pair.again.resize(pair.counted.size());
  return pair;
}

std::optional<v1::Divergence> Rechecks::FirstFinding() const {
  std::optional<v1::Divergence> finding = finding_;
  for (size_t i = 0; i < waiting_ && !finding; ++i) {
    if (pairs_[i].counted != pairs_[i].again) finding.emplace().set_tensor(*pairs_[i].tensor);
  }
  return finding;
}

bool Rechecks::SettleOnHost() {
  if (device_.place().gpu != nullptr) return false;
  const bool searching = !finding_;
  finding_ = FirstFinding();
  waiting_ = 0;
  return searching && finding_;
}

void Rechecks::Repeat(const Layout::Block& block, float* first, absl::FunctionRef<void()> write) {
  Repeat(
      block,
      [&](const Layout::Array& array) { return first + (array.range.begin - block.range.begin); },
      write);
}

void Rechecks::Repeat(const Layout::Block& block,
                      absl::FunctionRef<float*(const Layout::Array&)> place_of,
                      absl::FunctionRef<void()> write) {
  const auto hash = [&](const Layout::Array& array, std::vector<uint64_t>& digests) {
    HashInShares(device_, threads_, std::span(place_of(array), array.range.size()), digests.data());
  };
  size_t pair = waiting_;
  for (const Layout::Array& array : block.arrays)
    hash(array, NewPair(array.name, array.range.size()).counted);
  write();
  for (const Layout::Array& array : block.arrays) hash(array, pairs_[pair++].again);
  SettleOnHost();
}

void Rechecks::Compare(const std::string& tensor, std::span<float> counted,
                       std::span<float> again) {
  Pair& pair = NewPair(tensor, std::ssize(counted));
  HashInShares(device_, threads_, counted, pair.counted.data());
  HashInShares(device_, threads_, again, pair.again.data());
  if (!SettleOnHost()) return;
  const auto record = [&](std::span<float> values) {
    return Evidence{ArrayRecord::Of(device_, {tensor, values.data(), std::ssize(values)})};
  };
  finding_ = FirstDifference(record(counted), record(again));
}

}  // namespace samesum
