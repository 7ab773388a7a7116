// Which job goes next, and what it needs. Call these with the cluster's mutex held.

#ifndef SAMESUM_SERVER_JOBS_SCHEDULER_H_
#define SAMESUM_SERVER_JOBS_SCHEDULER_H_

#include <deque>
#include <memory>
#include <vector>

#include "server/jobs/job.h"
#include "server/membership/process_group.h"

namespace samesum {

// A task for the group.
struct ScheduledTask {
  v1::Task task;
  std::shared_ptr<Job> job;  // Null for a reduction, for forming the group, and once it has failed.
  std::shared_ptr<Query> query;
  std::shared_ptr<NewFile> marker;  // See Task.Save.
};

// While the group is about to change or the coordinator to stop, no step is granted. Only work that
// would otherwise be lost is saved.
enum class Pause { kNone, kForNewGroup, kForGood };

v1::Sharding::Kind ShardingOn(const ProcessGroup& group, const Job& job);

struct Scheduler {
  bool NeedsWorkers(const Job& job) const;
  // The one that has waited longest, or null.
  std::shared_ptr<Job> NextJob() const;
  // For a job that needs workers. The task counts as sent.
  ScheduledTask Plan(const std::shared_ptr<Job>& job) const;

  const std::vector<std::shared_ptr<Job>>& jobs;
  const ProcessGroup& group;
  const std::deque<ScheduledTask>& under_way;
  const Pause pause;
  const ProcessGroup next_group;  // During a pause for one.

 private:
  bool IsAtRisk(const Job& job) const;
  std::optional<int> SourceFor(const Job& job) const;
  void PlanLoad(Job& job, v1::Task::Load& load) const;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_SCHEDULER_H_
