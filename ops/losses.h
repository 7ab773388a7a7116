// What the cross-entropies have in common.

#ifndef SAMESUM_OPS_LOSSES_H_
#define SAMESUM_OPS_LOSSES_H_

#include <algorithm>
#include <cmath>
#include <span>

namespace samesum::ops {

// The cross-entropy of one line of logits, in binary64.
inline double WideCrossEntropy(std::span<const double> logits, double label) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double x : logits) sum += std::exp(x - largest);
  return std::log(sum) + (largest - logits[static_cast<size_t>(label)]);
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LOSSES_H_
