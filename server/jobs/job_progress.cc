#include "server/jobs/job_progress.h"

#include <utility>

namespace samesum {

void JobProgress::StandAt(int64_t step, int64_t last_step) {
  step_ = step;
  last_step_ = last_step;
}

void JobProgress::FinishAccepting(bool stored) {
  accepting_ = false;
  if (stored) ++last_step_;
}

bool JobProgress::End(State state, absl::Status why) {
  if (failed() || (ending() && state != v1::JobStatus::FAILED)) return false;
  if (absl::IsResourceExhausted(why)) retry_as_ = ending_;
  if (retry_as_ && step_ > 0) {
    why = absl::ResourceExhaustedError(
        absl::StrFormat("%s; the run is whole up to step %d, and can go on once there is room",
                        MessageOf(why), step_));
  }
  ending_ = {state, std::move(why)};
  return true;
}

void JobProgress::Retry() {
  if (!retry_as_) return;
  ending_ = *std::exchange(retry_as_, std::nullopt);
  ended_alone_ = ending().has_value();
}

}  // namespace samesum
