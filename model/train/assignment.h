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
  // An audit by a rank that has no grains, so that its speed is known.
  struct Probe {
    int64_t grain = 0;
    int rank = 0;
  };

  // `workers` is by rank. Where those of a process have `shared` passes, its first stands for all.
  Assignment(std::vector<int64_t> cuts, std::span<const int> workers, bool shared);
  // With even cuts.
  Assignment(int64_t grains, std::span<const int> workers, bool shared = false)
      : Assignment(CutGrains(grains, workers), workers, shared) {}

  int64_t grains() const { return cuts_.back(); }
  std::span<const int> workers() const { return workers_; }
  std::span<const int64_t> cuts() const { return cuts_; }

  // Either may be empty.
  Range RunOf(int rank) const { return {cuts_[rank], cuts_[rank + 1]}; }
  Range RunOf(ThreadId id) const;

  ThreadId OwnerOf(int64_t grain) const;
  // In the next process, which has weights of its own, unless these two say otherwise. Within the
  // owner's process it is the next thread, and failing that the owner again.
  ThreadId AuditorOf(int64_t grain) const;
  void SetAuditor(int owner, int rank) { auditors_[owner] = rank; }
  std::vector<Probe>& probes() { return probes_; }
  const std::vector<Probe>& probes() const { return probes_; }

  // Among all workers, in the order of the ranks.
  int NumberOf(ThreadId id) const;

 private:
  int RunsOf(int rank) const { return shared_ ? 1 : workers_[rank]; }

  std::vector<int> workers_;
  std::vector<int64_t> cuts_;
  bool shared_;
  std::vector<int> auditors_;  // Ranks, by the owner's.
  std::vector<Probe> probes_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_ASSIGNMENT_H_
