#include "kernels/tree.h"

#include <algorithm>
#include <numeric>

namespace samesum {

Range FirstSubtree(Range run, int64_t leaves) {
  // A subtree's full width divides its start. Only the last subtree may be cut short.
  const auto size = static_cast<uint64_t>(run.size());
  auto width = static_cast<int64_t>(run.end == leaves ? std::bit_ceil(size) : std::bit_floor(size));
  if (run.begin > 0) width = std::min(width, run.begin & -run.begin);
  return {run.begin, std::min(run.begin + width, run.end)};
}

bool AreSiblings(Range left, Range right, int64_t leaves) {
  const int64_t width = left.size();
  return left.begin % (2 * width) == 0 && right.end == std::min(left.begin + 2 * width, leaves);
}

int SubtreeStack::Push(Range subtree) {
  int merges = 0;
  for (; size_ > 0 && AreSiblings(subtrees_[size_ - 1], subtree, leaves_); ++merges) {
    subtree.begin = subtrees_[--size_].begin;
  }
  subtrees_[size_++] = subtree;
  return merges;
}

std::vector<int64_t> CutGrains(int64_t grains, std::span<const int> workers) {
  int64_t later = std::accumulate(workers.begin(), workers.end(), int64_t{0});
  const int64_t most = CeilDiv(grains, later);
  std::vector<int64_t> cuts = {0};
  for (const int own : workers) {
    later -= own;
    const int64_t lowest = std::max(grains - most * later, cuts.back() + 1);
    int64_t cut = std::min(cuts.back() + most * own, grains);
    while (cut < grains && (cut & (cut - 1)) >= lowest) cut &= cut - 1;
    cuts.push_back(cut);
  }
  return cuts;
}

}  // namespace samesum
