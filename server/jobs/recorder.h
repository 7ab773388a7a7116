// Turns workers' reports into ledger lines and findings. Call these with the cluster's mutex
// held. Those that take the lock let go of it for files.

#ifndef SAMESUM_SERVER_JOBS_RECORDER_H_
#define SAMESUM_SERVER_JOBS_RECORDER_H_

#include <memory>
#include <mutex>
#include <vector>

#include "base/log.h"
#include "server/jobs/job.h"
#include "server/membership/process_group.h"

namespace samesum {

using ClusterLock = std::unique_lock<std::mutex>;

// Runs `work` without the lock.
template <typename Work>
auto Unlocked(ClusterLock& lock, Work work) {
  lock.unlock();
  auto result = work();
  lock.lock();
  return result;
}

// Also dismisses a process that has now been wrong twice.
void RecordDivergences(Job& job, const ProcessGroup& group, const v1::Report& report,
                       const Log& log);

// For a job whose replicas have a reported step.
absl::Status RecordSteps(ClusterLock& lock, Job& job, const ProcessGroup& group,
                         const Reply& reply);

// Likewise.
absl::Status RecordValidation(ClusterLock& lock, Job& job, const v1::Evaluation& evaluation);

std::string NonFiniteText(int64_t step, const v1::NonFiniteSource& source);

// After `job` has new steps: for it, and for those of `jobs` whose baseline it is.
void CompareWithBaselines(const Job& job, const std::vector<std::shared_ptr<Job>>& jobs);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_RECORDER_H_
