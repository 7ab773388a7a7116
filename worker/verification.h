// Holds a stored run to itself, and to this machine. Whatever is found wrong is a DataLoss. A run
// that is under way is taken as it stands when it is opened.

#ifndef SAMESUM_WORKER_VERIFICATION_H_
#define SAMESUM_WORKER_VERIFICATION_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/io/line_reader.h"
#include "formats/runs/run_files.h"
#include "model/train/replica.h"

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

  // After CheckWeights: the checkpoint that the weights are of. It is the last, unless the run was
  // caught between writing that and them. Then it is the one before, or at step 0, none.
  std::optional<int64_t> weights_step() const { return weights_step_; }

  // Whether the ledger ends in the middle of a line, as after a crash or while it is written.
  bool torn() const { return torn_; }

  // Whether the pretrained folder that the run started from is no longer there. The oldest
  // checkpoint then stands in for it.
  bool start_is_gone() const { return start_is_gone_; }

 private:
  // The files of one moment. They are open or mapped, so they outlive their removal. Errors are
  // kept for the check that needs the file.
  struct Snapshot {
    // Nothing, if the run saved a checkpoint meanwhile.
    static std::optional<Snapshot> Take(const RunFiles& run);

    std::vector<int64_t> checkpoint_steps;
    std::map<int64_t, absl::StatusOr<Checkpoint>> checkpoints;
    absl::StatusOr<Bytes> weights;
    absl::StatusOr<LineReader> ledger;
    int64_t ledger_size = 0;
    std::map<Path, absl::StatusOr<Bytes>> batches;
  };

  Verification(RunFiles run, Snapshot files, Graph graph, const Device& device, Team& team)
      : run_(std::move(run)),
        files_(std::move(files)),
        graph_(std::move(graph)),
        device_(&device),
        team_(&team) {}

  absl::StatusOr<Examples> BatchOf(int64_t step) const;
  absl::Status CheckStart(const Checkpoint& stored) const;
  absl::StatusOr<Checkpoint> StateAfter(int64_t step) const;
  absl::StatusOr<int64_t> ChooseStart(int64_t step) const;

  RunFiles run_;
  Snapshot files_;
  Graph graph_;
  const Device* device_;
  Team* team_;
  std::map<int64_t, v1::StepResult> lines_;  // Of the checkpoints.
  int64_t steps_ = 0;
  std::optional<int64_t> weights_step_;
  bool torn_ = false;
  bool start_is_gone_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_VERIFICATION_H_
