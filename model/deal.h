#ifndef SAMESUM_MODEL_DEAL_H_
#define SAMESUM_MODEL_DEAL_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "kernels/tree.h"

namespace samesum {

// Who computes which of a step's grains, and who checks them. It changes no bit.
class Deal {
 public:
  // One worker: a thread of a process.
  struct Seat {
    int rank = 0;
    int thread = 0;
  };

  // `workers` is by rank.
  Deal(int64_t grains, std::span<const int> workers)
      : workers_(workers.begin(), workers.end()), cuts_(CutGrains(grains, workers)) {}

  int64_t grains() const { return cuts_.back(); }
  std::span<const int> workers() const { return workers_; }
  std::span<const int64_t> cuts() const { return cuts_; }

  // Either may be empty.
  Range RunOf(int rank) const { return {cuts_[rank], cuts_[rank + 1]}; }
  Range RunOf(Seat seat) const;

  Seat OwnerOf(int64_t grain) const;
  // In the next process, which has weights of its own. Failing that the next thread, and failing
  // that the owner again.
  Seat AuditorOf(int64_t grain) const;

  // Among all workers, in the order of the ranks.
  int NumberOf(Seat seat) const;

 private:
  std::vector<int> workers_;
  std::vector<int64_t> cuts_;
};

inline constexpr double kDefaultAuditShare = 0.01;

// The grains of `step` that are audited, in order. Each is drawn with the chance `share`.
void DrawAudits(uint64_t seed, int64_t step, int64_t grains, double share,
                std::vector<int64_t>& audited);

}  // namespace samesum

#endif  // SAMESUM_MODEL_DEAL_H_
