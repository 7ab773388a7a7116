#ifndef SAMESUM_OPS_EMBEDDING_KERNELS_H_
#define SAMESUM_OPS_EMBEDDING_KERNELS_H_

#include <cstdint>

#include "kernels/launch.h"

namespace samesum::ops {

// y = table[id], or x + table[id], for each line of `width`.
struct Lookup {
  SAMESUM_PORTABLE int64_t items() const { return lines * width; }
  SAMESUM_PORTABLE void operator()(int64_t i) const {
    const float found = table[ids[i / width] * width + i % width];
    y[i] = x != nullptr ? x[i] + found : found;
  }

  int64_t lines;
  int64_t width;
  const int32_t* ids;
  const float* table;
  const float* x;  // May be null, or `y`.
  float* y;
};
SAMESUM_ITEM_KERNEL(Lookup)
SAMESUM_VECTORISED(Lookup)

struct Clear {
  SAMESUM_PORTABLE int64_t items() const { return n; }
  SAMESUM_PORTABLE void operator()(int64_t i) const { x[i] = 0; }

  int64_t n;
  float* x;
};
SAMESUM_ITEM_KERNEL(Clear)
SAMESUM_VECTORISED(Clear)

// For each id among `wanted` that occurs: the tree over the grains of each grain's lines of `dy`
// with that id, added in order from +0. The table's other lines are left alone.
struct LookupGradient {
  int64_t blocks() const { return lines; }

  int64_t lines;
  int64_t grain_lines;
  int64_t width;
  Range wanted;
  const int32_t* ids;
  const float* dy;
  float* table;
};
SAMESUM_BLOCK_KERNEL(LookupGradient)
SAMESUM_VECTORISED(LookupGradient)

// The tree over grains, of which most are +0 and left out. No other leaf is -0, so that changes no
// bit. It says when to add; the caller keeps the stack of sums.
class SparseTree {
 public:
  // How many times to add the top two sums before that of a later `grain` is pushed.
  SAMESUM_PORTABLE int MergesBefore(int64_t grain) {
    const int before = depth_;
    // Two leaves meet at the level of the highest bit in which they differ.
    while (depth_ >= 2 && BitWidth(grains_[depth_ - 2] ^ grains_[depth_ - 1]) <
                              BitWidth(grains_[depth_ - 1] ^ grain))
      --depth_;
    grains_[depth_++] = static_cast<uint32_t>(grain);
    return before + 1 - depth_;
  }

  // There are at most 2^24 grains.
  static constexpr int kMostSums = 26;

 private:
  uint32_t grains_[kMostSums];
  int depth_ = 0;
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_EMBEDDING_KERNELS_H_
