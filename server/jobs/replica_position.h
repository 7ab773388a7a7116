#ifndef SAMESUM_SERVER_JOBS_REPLICA_POSITION_H_
#define SAMESUM_SERVER_JOBS_REPLICA_POSITION_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "samesum/v1/job.pb.h"

namespace samesum {

// Where the workers' replicas of a job stand. After a recovery they may be behind the ledger.
class ReplicaPosition {
 public:
  // Where they will be after the tasks sent so far. Nothing, if the job must be loaded first.
  std::optional<int64_t> granted() const { return granted_; }
  // The last step of theirs that has been held to the ledger. It outlasts a change of group, and a
  // replica that is past it is of no use.
  std::optional<int64_t> reported() const { return reported_; }

  // As they were last loaded.
  v1::Sharding::Kind sharding() const { return sharding_; }
  bool sharded() const {
    return sharding_ == v1::Sharding::state || sharding_ == v1::Sharding::weights;
  }
  // Of the last group that has loaded them, if one has.
  std::optional<int> ranks() const { return ranks_; }
  // Whether the group has too little memory for them, so that the job waits for another.
  bool lack_memory() const { return lack_memory_; }

  void NoteSharding(v1::Sharding::Kind kind) { sharding_ = kind; }
  void NoteLoadedOn(int ranks) { ranks_ = ranks; }
  void NoteLackOfMemory(bool lack) { lack_memory_ = lack; }
  void GrantLoad(int64_t step) { granted_ = step; }
  // For a job that is loaded: `steps` more, but none past `limit`. Returns the last.
  int64_t GrantSteps(int64_t steps, int64_t limit) {
    granted_ = std::min(*granted_ + steps, limit);
    return *granted_;
  }
  // The workers ignore what was granted after `step`.
  void NoteStoppedAt(int64_t step) {
    if (granted_) granted_ = step;
  }
  void NoteReached(int64_t step) { reported_ = step; }

  // Some process lacks a replica. Those that are left may serve the next load.
  void RequireLoad() { granted_.reset(); }
  // No replica may serve the next load.
  void Discard() { granted_ = reported_ = std::nullopt; }

 private:
  std::optional<int64_t> granted_;
  std::optional<int64_t> reported_;
  v1::Sharding::Kind sharding_ = v1::Sharding::automatic;
  std::optional<int> ranks_;
  bool lack_memory_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_REPLICA_POSITION_H_
