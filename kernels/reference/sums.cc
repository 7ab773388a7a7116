#include "kernels/reference/sums.h"

#include <algorithm>
#include <cmath>

#include "kernels/tree.h"

namespace samesum::reference {
namespace {

float Subtree(int64_t first, int64_t n, absl::FunctionRef<float(int64_t)> leaf) {
  if (n == 1) return leaf(first);
  const int64_t left = LeftLeaves(n);
  return Subtree(first, left, leaf) + Subtree(first + left, n - left, leaf);
}

}  // namespace

float Tree(int64_t n, absl::FunctionRef<float(int64_t)> leaf) { return Subtree(0, n, leaf); }

float Dot(int64_t n, absl::FunctionRef<Term(int64_t)> term) {
  const auto chain = [&](int64_t index) {
    float sum = 0;
    for (int64_t i = index * kChainLength; i < std::min((index + 1) * kChainLength, n); ++i) {
      const Term factors = term(i);
      sum = std::fma(factors.a, factors.b, sum);
    }
    return sum;
  };
  return Tree(CeilDiv(n, kChainLength), chain) + 0.0F;
}

}  // namespace samesum::reference
