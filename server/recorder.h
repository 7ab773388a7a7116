// Turns workers' reports into ledger lines, checkpoints and findings. Call these
// with the board's mutex held, or before the job is on the board. Those that take the lock let go
// of it for files.

#ifndef SAMESUM_SERVER_RECORDER_H_
#define SAMESUM_SERVER_RECORDER_H_

#include <memory>
#include <mutex>
#include <vector>

#include "base/log.h"
#include "server/crew.h"
#include "server/job.h"

namespace samesum {

using BoardLock = std::unique_lock<std::mutex>;

// Runs `work` without the lock.
template <typename Work>
auto Unlocked(BoardLock& lock, Work work) {
  lock.unlock();
  auto result = work();
  lock.lock();
  return result;
}

// Also dismisses a member that has now been wrong twice.
void RecordDivergences(Job& job, const Crew& crew, const v1::Report& report, const Log& log);

// For a job with `reported` set.
absl::Status RecordSteps(BoardLock& lock, Job& job, const Crew& crew, const v1::Report& report);
// Adds a step to the job's history and counts. `bucket` has all that is not in its ledger line.
void CountStep(Job& job, const v1::StepResult& step, History::Bucket bucket);

void NoteSaved(Job& job, int64_t step, const std::string& weights_sha256);

std::string NonFiniteText(int64_t step, const v1::NonFiniteSource& source);

void CompareWithBaseline(Job& job);

// After `job` has new steps: for it, and for those of `jobs` whose baseline it is.
void CompareWithBaselines(const Job& job, const std::vector<std::shared_ptr<Job>>& jobs);

}  // namespace samesum

#endif  // SAMESUM_SERVER_RECORDER_H_
