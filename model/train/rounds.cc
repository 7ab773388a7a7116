#include "model/train/rounds.h"

#include <algorithm>

namespace samesum {

Rounds::Rounds(const Assignment& assignment, std::span<const int64_t> most)
    : assignment_(assignment) {
  const auto ranks = static_cast<int>(most.size());
  int64_t count = 1;
  for (int rank = 0; rank < ranks; ++rank)
    count = std::max(count, CeilDiv(assignment.RunOf(rank).size(), most[rank]));

  SubtreeStack waiting(assignment.grains());
  for (int64_t index = 0, next = 0; index < count; ++index) {
    Round& round = rounds_.emplace_back(Round{assignment.grains(), {next}});
    for (int rank = 0; rank < ranks; ++rank) {
      // The larger shares first, which keeps more of the rounds whole subtrees.
      next += Share{count - 1 - index, count}.Of(assignment.RunOf(rank).size()).size();
      round.cuts.push_back(next);
    }
    ForEachSubtree({round.cuts.front(), next}, round.grains, [&](Range subtree) {
      Sum& sum = round.sums.emplace_back(Sum{subtree});
      for (const int64_t cut : round.cuts)
        sum.cuts.push_back(std::clamp(cut, subtree.begin, subtree.end) - subtree.begin);
      waiting.Push(subtree);
      most_waiting_ = std::max(most_waiting_, waiting.size());
    });
  }
}

Rounds::Round::Own Rounds::Round::SubtreesOf(int rank) const {
  Own own;
  for (const Sum& sum : sums) {
    const int64_t first = std::ssize(own.subtrees);
    ForEachSubtree(RunOf(rank).Within(sum.grains), grains,
                   [&](Range subtree) { own.subtrees.push_back(subtree); });
    own.by_sum.push_back({first, std::ssize(own.subtrees)});
  }
  return own;
}

int64_t Rounds::InPlaceOf(int64_t grain) const {
  const int rank = assignment_.OwnerOf(grain).rank;
  int64_t earlier = grain - assignment_.RunOf(rank).begin;
  auto round = rounds_.begin();
  for (; earlier >= round->RunOf(rank).size(); ++round) earlier -= round->RunOf(rank).size();
  return round->RunOf(rank).begin + earlier;
}

}  // namespace samesum
