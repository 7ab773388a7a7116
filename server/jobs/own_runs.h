// Runs of users' own models. No worker takes their steps: the coordinator only hears of them, keeps
// their ledger, and shows them like any job.

#ifndef SAMESUM_SERVER_JOBS_OWN_RUNS_H_
#define SAMESUM_SERVER_JOBS_OWN_RUNS_H_

#include "server/jobs/cluster_state.h"
#include "server/options.h"

namespace samesum {

// For the first report of a run.
absl::StatusOr<std::shared_ptr<Job>> SetUpOwnRun(const v1::StepsReport& report,
                                                 const ServerOptions& options);

// With each parameter as a layer, which is all that the dashboard and the metrics ask of it.
absl::StatusOr<Graph> GraphOfOwnModel(const v1::OwnModel& model);

// Gives `job`, which has that graph, the ledger in `folder`, as far as that has come.
absl::Status OpenOwnRun(Job& job, const Path& folder);

// Lines that the ledger has already are passed over, so a report may be repeated.
absl::Status RecordOwnSteps(ClusterState& cluster, Job& job, const v1::StepsReport& report);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_OWN_RUNS_H_
