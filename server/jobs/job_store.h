// Jobs from their run folders: after a restart, or to go on with a run.

#ifndef SAMESUM_SERVER_JOBS_JOB_STORE_H_
#define SAMESUM_SERVER_JOBS_JOB_STORE_H_

#include "server/jobs/cluster_state.h"
#include "server/options.h"

namespace samesum {

// Gives `job` the run in `folder`, as far as that has come. See RunFolder::Open for `start`.
absl::Status TakeUpRun(Job& job, const Path& folder, const Checkpoint* start);

// Locks options.state for as long as the result lasts, and adds the jobs in it to `cluster`.
// One that cannot be opened is left as it is, and calls that name it are told why. One that needs
// no work is opened when it is first asked for, so the arguments must outlive the jobs.
absl::StatusOr<Descriptor> RestoreJobs(const ServerOptions& options, ClusterState& cluster);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_STORE_H_
