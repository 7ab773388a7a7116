#ifndef SAMESUM_MODEL_PEERS_H_
#define SAMESUM_MODEL_PEERS_H_

#include <span>

#include "base/range.h"
#include "base/status.h"
#include "kernels/digest.h"

namespace samesum {

// The replicas that take a step together, as one of them sees them. All make the same calls in the
// same order.
class Peers {
 public:
  virtual ~Peers() = default;

  // This replica's run of a step's grains. It may be empty.
  virtual Range RunOf(int64_t grains) const = 0;

  // `sums` has an array of `n` for each subtree of this replica's run, and at least one. Afterwards
  // the first holds the tree over all grains.
  virtual absl::Status Sum(int64_t grains, std::span<float* const> sums, int64_t n) = 0;

  // Fails unless all replicas bring the same `digest`. Returns the total of their `counts`.
  virtual absl::StatusOr<NonFinite> Agree(uint64_t digest, NonFinite counts) = 0;

  // Adds up all replicas' `counts`.
  virtual absl::Status Total(std::span<int64_t> counts) = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_PEERS_H_
