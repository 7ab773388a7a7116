#include "kernels/tree.h"

#include <algorithm>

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

}  // namespace samesum
