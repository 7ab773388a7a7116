#ifndef SAMESUM_OPS_TERMWISE_LOSS_KERNELS_H_
#define SAMESUM_OPS_TERMWISE_LOSS_KERNELS_H_

#include <cstdint>

#include "kernels/elementary.h"
#include "kernels/launch.h"

namespace samesum::ops {

class Elementwise;

// A loss that is the tree over one term for each of a row's `n` outputs, divided by `divisor`.
struct TermwiseLoss {
  int64_t blocks() const { return rows * CeilDiv(n, part); }

  SAMESUM_PORTABLE float Term(float value, float t) const {
    if (!sigmoid) return (value - t) * (value - t);
    return (1 - t == 0 ? 0 : (1 - t) * Log1pExp(value)) + (t == 0 ? 0 : t * Log1pExp(-value));
  }

  SAMESUM_PORTABLE float Slope(float value, float t) const {
    return (sigmoid ? Logistic(value) - t : (value - t) + (value - t)) / divisor;
  }

  bool sigmoid;  // Cross-entropy, and not the squared error.
  float divisor;
  int64_t rows;
  int64_t n;
  const float* x;
  const float* targets;
  float* losses;
  float* dx;
  // On a GPU, a power of two below `n` gives the sum of each such part of a row, undivided.
  int64_t part = n;
  // On a processor with vectors, a function of `x` may come first.
  const Elementwise* function = nullptr;
  const Device* device = nullptr;
};
SAMESUM_BLOCK_KERNEL(TermwiseLoss)
SAMESUM_VECTORISED(TermwiseLoss)

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_TERMWISE_LOSS_KERNELS_H_
