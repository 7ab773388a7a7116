#include "server/jobs/checkpoint_state.h"

#include <utility>

namespace samesum {

bool CheckpointState::IsWanted(Clock::duration interval) const {
  return wanted_step_ > saved_step_ || Clock::now() - saved_at_ >= interval;
}

void CheckpointState::NoteShardLost(int64_t reached, int64_t last) {
  repeats_end_ = reached >= last || reached <= saved_step_ ? last : (saved_step_ + reached + 1) / 2;
}

void CheckpointState::StartFrom(int64_t step, std::string weights_sha256) {
  saved_step_ = step;
  weights_sha256_ = std::move(weights_sha256);
}

void CheckpointState::NoteReceived(int64_t step) {
  requested_ = false;
  writing_ = step;
}

void CheckpointState::NoteWritingOver(int64_t step) {
  if (writing_ == step) writing_.reset();
}

void CheckpointState::NoteWritten(int64_t step, std::string weights_sha256) {
  StartFrom(step, std::move(weights_sha256));
  saved_at_ = Clock::now();
  refusals_ = 0;
}

bool CheckpointState::NoteRefused() {
  constexpr int kMostRefusals = 3;
  return ++refusals_ < kMostRefusals;
}

}  // namespace samesum
