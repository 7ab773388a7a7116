#ifndef SAMESUM_SERVER_JOBS_JOB_PROGRESS_H_
#define SAMESUM_SERVER_JOBS_JOB_PROGRESS_H_

#include <optional>

#include "base/status.h"
#include "samesum/v1/coordinator.pb.h"

namespace samesum {

// How far a job has come, how far it is to go, and how it ended.
class JobProgress {
 public:
  using State = v1::JobStatus::State;

  // The last one in the ledger.
  int64_t step() const { return step_; }
  // The last one asked for. A submitted one's batch is on disk.
  int64_t last_step() const { return last_step_; }
  // Whether the batch after last_step is being written. Only one is at a time.
  bool accepting() const { return accepting_; }

  // CANCELLED, NON_FINITE or FAILED, or FINISHED for a user's own model. No further step is
  // granted.
  std::optional<State> ending() const { return ending_.state; }
  const absl::Status& reason() const { return ending_.reason; }
  bool failed() const { return ending() == v1::JobStatus::FAILED; }
  // With no worker there. One that comes later only catches up.
  bool ended_alone() const { return ended_alone_; }

  // For steps that no worker of this coordinator took.
  void StandAt(int64_t step, int64_t last_step);
  void RunTo(int64_t last_step) { last_step_ = last_step; }
  void NoteRecorded(int64_t step) { step_ = step; }

  void BeginAccepting() { accepting_ = true; }
  // If the batch was `stored`, its step is asked for.
  void FinishAccepting(bool stored);

  // The first ending stands, unless the second is a failure. Returns whether this one counts.
  bool End(State state, absl::Status why);
  // For an ending that the run's files tell of.
  void RestoreEnding(State state, absl::Status why) { ending_ = {state, std::move(why)}; }
  // Takes back a failure for want of room, now that the job is asked for something.
  void Retry();
  void NoteNoWorkers() { ended_alone_ = ended_alone_ || ending().has_value(); }

 private:
  struct Ending {
    std::optional<State> state;
    absl::Status reason;
  };

  int64_t step_ = 0;
  int64_t last_step_ = 0;
  bool accepting_ = false;
  Ending ending_;
  std::optional<Ending> retry_as_;  // What Retry goes back to.
  bool ended_alone_ = false;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_PROGRESS_H_
