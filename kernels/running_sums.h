// The sums of docs/numerics.md, for one thread of a processor or a GPU that takes their terms in
// order.

#ifndef SAMESUM_KERNELS_RUNNING_SUMS_H_
#define SAMESUM_KERNELS_RUNNING_SUMS_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "kernels/tree.h"

namespace samesum {

// The tree over fewer than 2^kDepth leaves, which are pushed in order.
template <typename T, int kDepth = 32>
class TreeSum {
 public:
  SAMESUM_PORTABLE void Push(T sum) {
    for (unsigned carry = leaves_++; carry % 2 == 1; carry /= 2) sum = waiting_[--depth_] + sum;
    waiting_[depth_++] = sum;
  }

  SAMESUM_PORTABLE void Clear() { leaves_ = depth_ = 0; }

  SAMESUM_PORTABLE unsigned leaves() const { return leaves_; }

  // Of at least one leaf.
  SAMESUM_PORTABLE T Root() const {
    T sum = waiting_[depth_ - 1];
    for (int level = depth_ - 1; level > 0; --level) sum = waiting_[level - 1] + sum;
    return sum;
  }

  // Adding -0 changes no number, so it stands for no leaves at all.
  SAMESUM_PORTABLE T Total() const { return depth_ > 0 ? Root() : -T{0}; }

 private:
  T waiting_[kDepth];
  int depth_ = 0;
  unsigned leaves_ = 0;
};

// `dot`, over at least one term.
class DotSum {
 public:
  SAMESUM_PORTABLE void Add(float a, float b) {
    if (terms_ == kChainLength) {
      chains_.Push(chain_);
      chain_ = 0;
      terms_ = 0;
    }
    chain_ = std::fma(a, b, chain_);
    ++terms_;
  }

  // Nothing may be added after this.
  SAMESUM_PORTABLE float Finish() {
    chains_.Push(chain_);
    return chains_.Total() + 0.0F;
  }

 private:
  float chain_ = 0;
  int terms_ = 0;
  TreeSum<float> chains_;
};

// dot(a, b) over n terms, where n is at most kChainLength.
SAMESUM_PORTABLE float ShortDot(int64_t n, const float* a, const float* b) {
  float sum = 0;
  for (int64_t i = 0; i < n; ++i) sum = std::fma(a[i], b[i], sum);
  return sum + 0.0F;
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_RUNNING_SUMS_H_
