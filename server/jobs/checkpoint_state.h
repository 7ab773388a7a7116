#ifndef SAMESUM_SERVER_JOBS_CHECKPOINT_STATE_H_
#define SAMESUM_SERVER_JOBS_CHECKPOINT_STATE_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "server/jobs/clock.h"

namespace samesum {

// A job's latest checkpoint, and the next. That is requested of a worker, then received, and then
// written or refused.
class CheckpointState {
 public:
  int64_t saved_step() const { return saved_step_; }
  const std::string& weights_sha256() const { return weights_sha256_; }
  bool requested() const { return requested_; }
  bool writing() const { return writing_.has_value(); }
  // The last step that the workers need not keep.
  int64_t secured_step() const { return writing_.value_or(saved_step_); }

  // Whether one could be requested now, and would hold something new for a job at `step`.
  bool CanSave(int64_t step) const { return !requested_ && !writing_ && saved_step_ < step; }
  // Whether a client waits for the next, or the last is `interval` old.
  bool IsWanted(Clock::duration interval) const;

  // Whether replicas at `step` should save what they have repeated since NoteShardLost.
  bool SecuresRepeats(int64_t step) const {
    return repeats_end_ > saved_step_ && step >= repeats_end_ && CanSave(step);
  }
  // The workers go back to the checkpoint. They had `reached` a step, and the ledger its `last`.
  // What they repeat is saved, and sooner if they were repeating already, so that a job gets on
  // however often it loses a process.
  void NoteShardLost(int64_t reached, int64_t last);

  // For one that is on disk when the job is made.
  void StartFrom(int64_t step, std::string weights_sha256);
  // A client waits for one of this step or a later one.
  void Want(int64_t step) { wanted_step_ = std::max(wanted_step_, step); }

  void NoteRequested() { requested_ = true; }
  void NoteRequestLost() { requested_ = false; }
  void NoteReceived(int64_t step);
  // However it went.
  void NoteWritingOver(int64_t step);
  void NoteWritten(int64_t step, std::string weights_sha256);
  // For one that is not the ledger's. Returns whether another is worth asking for.
  bool NoteRefused();
  // The later ones turned out to be damaged.
  void FallBackTo(int64_t step) { saved_step_ = step; }

 private:
  int64_t saved_step_ = 0;
  std::string weights_sha256_;
  Clock::time_point saved_at_ = Clock::now();
  int64_t wanted_step_ = 0;
  int64_t repeats_end_ = 0;
  bool requested_ = false;
  std::optional<int64_t> writing_;  // Its step.
  int refusals_ = 0;                // In a row.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_CHECKPOINT_STATE_H_
