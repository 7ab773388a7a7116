// The shape of the one tree in which samesum adds.
//
// Neighbours are added in pairs, level by level, and an odd last one moves up unchanged:
//
//                 [0,7)
//            /             \        A subtree is named by its leaves. Every aligned block of 2^k
//        [0,4)             [4,7)    leaves, cut off at the last leaf, is one. So whoever holds a
//       /     \           /     |   run of leaves can reduce it to a few subtree sums, and the
//    [0,2)   [2,4)     [4,6)    |   whole sum never depends on where the runs were cut.
//    /  \     /  \     /  \     |
//   0    1   2    3   4    5    6

#ifndef SAMESUM_KERNELS_TREE_H_
#define SAMESUM_KERNELS_TREE_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/portable.h"
#include "base/range.h"

namespace samesum {

// The number of terms in one chain of a dot product.
inline constexpr int64_t kChainLength = 256;

// More partial sums than this are never waiting at once.
inline constexpr int kMaxTreeDepth = 64;

// How many of `leaves` > 1 leaves lie left of the root.
constexpr int64_t LeftLeaves(int64_t leaves) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(leaves - 1)));
}

// A tree is summed with a stack: push each leaf in turn, then add the top two sums this many times.
SAMESUM_PORTABLE int MergesAfter(int64_t leaf, int64_t leaves) {
  const auto bits = static_cast<uint64_t>(leaf);
  const uint64_t trailing_ones = bits & ~(bits + 1);
  return CountOnes(leaf + 1 == leaves ? bits : trailing_ones);
}

// The largest subtree that starts at `run.begin` and lies in `run`, which must not be empty.
Range FirstSubtree(Range run, int64_t leaves);

// Whether two neighbouring subtrees are the children of one node.
bool AreSiblings(Range left, Range right, int64_t leaves);

// Calls `visit(subtree)` for the fewest subtrees that cover `run`, left to right.
template <typename Visit>
void ForEachSubtree(Range run, int64_t leaves, Visit&& visit) {
  while (!run.empty()) {
    const Range subtree = FirstSubtree(run, leaves);
    visit(subtree);
    run.begin = subtree.end;
  }
}

// Where to cut `grains` grains for processes with so many `workers` each. No worker gets more than
// its fair share, rounded up. Within that, cuts are as round as they can be, since each subtree of
// a run is one more array to send.
std::vector<int64_t> CutGrains(int64_t grains, std::span<const int> workers);

// The same stack for those who push whole subtrees, from left to right and starting anywhere.
class SubtreeStack {
 public:
  explicit SubtreeStack(int64_t leaves) : leaves_(leaves) {}

  // Returns how many times the top two sums must be added after this push.
  int Push(Range subtree);

  int size() const { return size_; }
  Range operator[](int level) const { return subtrees_[level]; }

 private:
  int64_t leaves_;
  int size_ = 0;
  Range subtrees_[2 * kMaxTreeDepth];
};

// The tree over `values`, which it overwrites, in binary64.
inline double WideTree(std::span<double> values) {
  for (size_t n = values.size(); n > 1; n = (n + 1) / 2) {
    for (size_t i = 0; i < n / 2; ++i) values[i] = values[2 * i] + values[2 * i + 1];
    if (n % 2 == 1) values[n / 2] = values[n - 1];
  }
  return values[0];
}

// One step in an element-wise sum of arrays: push `values`, then add the top two `merges` times.
struct Addend {
  const float* values;
  int merges;
};

// The same for any reduction: push an array, then combine the top two `merges` times.
struct Term {
  const std::byte* data = nullptr;
  bool wide = false;  // A partial result, not a leaf.
  int merges = 0;
  // With more than one leaf, what is pushed is the tree over them. They lie `stride` bytes apart.
  int64_t leaves = 1;
  int64_t stride = 0;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_TREE_H_
