#include "model/checks/sent_digests.h"

#include <optional>
#include <span>

#include "model/checks/rechecks.h"

namespace samesum {

SentDigests::SentDigests(const StepContext& context) : context_(context) {
  for (const Layout::Block& block : context.layout.blocks) {
    for (const Layout::Array& array : block.arrays) {
      arrays_.push_back({&array, {blocks_, blocks_ + CeilDiv(array.range.size(), kDigestBlock)}});
      blocks_ = arrays_.back().blocks.end;
    }
  }
}

void SentDigests::Hash(Range part, const SubtreeSums& sums) {
  if (!wanted()) return;
  digests_.resize(sums.size() * blocks_);
  for (const auto& [array, blocks] : arrays_) {
    for (int i = 0; i < sums.size() && !array->range.Within(part).empty(); ++i) {
      HashInShares(context_.device(), context_.whole_team(),
                   std::span(sums.sums()[i] + array->range.begin, array->range.size()),
                   &digests_[i * blocks_ + blocks.begin]);
    }
  }
}

void SentDigests::AddTo(Evidence& evidence, const SubtreeSums& sums) const {
  for (int i = 0; i < sums.size() && wanted(); ++i) {
    for (const auto& [array, blocks] : arrays_) {
      evidence.push_back(
          {array->name, sums.subtree(i), std::nullopt,
           CombineDigests(std::span(digests_).subspan(i * blocks_ + blocks.begin, blocks.size()))});
    }
  }
}

}  // namespace samesum
