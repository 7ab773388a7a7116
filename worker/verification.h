// Holds a stored run to itself, and to this machine. Whatever is found wrong is a DataLoss.

#ifndef SAMESUM_WORKER_VERIFICATION_H_
#define SAMESUM_WORKER_VERIFICATION_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "formats/run_files.h"
#include "model/replica.h"

namespace samesum {

class Verification {
 public:
  // `device` and `team` must outlive the result.
  static absl::StatusOr<Verification> Open(const RunFiles& run, const Device& device, Team& team);

  // Returns the number of steps. This comes first.
  absl::StatusOr<int64_t> CheckChain();

  // Each checkpoint against its checksum and its ledger line, or at step 0 the job's start, and the
  // weights against the last one. Returns the checkpoints' steps.
  absl::StatusOr<std::vector<int64_t>> CheckWeights();

  // Runs `step` from the nearest checkpoint, or with zero, all steps that still can be. Returns
  // those that were run, and calls `progress` after each.
  absl::StatusOr<Range> Replay(int64_t step, const std::function<void(int64_t)>& progress);

  // Whether the ledger ends in the middle of a line, as after a crash or while it is written.
  bool torn() const { return torn_; }

 private:
  Verification(RunFiles run, Graph graph, const Device& device, Team& team)
      : run_(std::move(run)),
        graph_(std::move(graph)),
        device_(&device),
        team_(&team),
        checkpoints_(run_.CheckpointSteps()) {}

  absl::Status CheckStart(const Checkpoint& stored) const;
  absl::StatusOr<Checkpoint> StateAfter(int64_t step) const;
  absl::StatusOr<int64_t> ChooseStart(int64_t step) const;

  RunFiles run_;
  Graph graph_;
  const Device* device_;
  Team* team_;
  std::vector<int64_t> checkpoints_;
  std::map<int64_t, v1::StepResult> lines_;  // Of the checkpoints.
  int64_t steps_ = 0;
  bool torn_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_VERIFICATION_H_
