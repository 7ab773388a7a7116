#ifndef SAMESUM_MODEL_TRAIN_ASSIGNMENT_H_
#define SAMESUM_MODEL_TRAIN_ASSIGNMENT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.h"
#include "kernels/tree.h"

namespace samesum {

// One worker: a thread of a process.
struct ThreadId {
  int rank = 0;
  int thread = 0;
};

// Who computes which of a step's grains, and who checks them. It changes no bit.
class Assignment {
 public:
  // `workers` is by rank. Where those of a process have `shared` passes, its first stands for all.
  Assignment(int64_t grains, std::span<const int> workers, bool shared = false)
      : workers_(workers.begin(), workers.end()),
        cuts_(CutGrains(grains, workers)),
        shared_(shared) {}

  int64_t grains() const { return cuts_.back(); }
  std::span<const int> workers() const { return workers_; }
  std::span<const int64_t> cuts() const { return cuts_; }

  // Either may be empty.
  Range RunOf(int rank) const { return {cuts_[rank], cuts_[rank + 1]}; }
  Range RunOf(ThreadId id) const;

  ThreadId OwnerOf(int64_t grain) const;
  // In the next process, which has weights of its own. Failing that the next thread, and failing
  // that the owner again.
  ThreadId AuditorOf(int64_t grain) const;

  // Among all workers, in the order of the ranks.
  int NumberOf(ThreadId id) const;

 private:
  int RunsOf(int rank) const { return shared_ ? 1 : workers_[rank]; }

  std::vector<int> workers_;
  std::vector<int64_t> cuts_;
  bool shared_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_ASSIGNMENT_H_
