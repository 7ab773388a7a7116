#include "server/jobs/job_turns.h"

#include <algorithm>

namespace samesum {

int64_t JobTurns::StepsIn(double seconds) const {
  if (seconds_per_step_ <= 0) return 1;
  return std::max<int64_t>(static_cast<int64_t>(seconds / seconds_per_step_), 1);
}

std::shared_ptr<Query> JobTurns::TakeQuery() {
  std::shared_ptr<Query> query = std::move(queries_.front());
  queries_.pop_front();
  return query;
}

void JobTurns::NoteTurn(bool query) {
  last_was_query_ = query;
  last_ = Clock::now();
}

void JobTurns::NoteStepsTaken(int64_t steps, double seconds) {
  interruptions_ = 0;
  seconds_per_step_ = std::max(seconds / static_cast<double>(steps), 1e-6);
}

}  // namespace samesum
