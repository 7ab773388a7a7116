// From a client's request to a job that is ready to run. All that can be wrong with one is found
// here, before its folder is touched.

#ifndef SAMESUM_SERVER_JOBS_JOB_SETUP_H_
#define SAMESUM_SERVER_JOBS_JOB_SETUP_H_

#include <memory>

#include "server/jobs/cluster_state.h"
#include "server/jobs/job.h"
#include "server/options.h"

namespace samesum {

absl::StatusOr<v1::Intent> IntentOf(const v1::CreateJobRequest& request);

// `weights` are those that the client has sent for the job to start from, if any.
absl::StatusOr<std::shared_ptr<Job>> SetUpJob(const v1::CreateJobRequest& request,
                                              std::optional<Tensors> weights,
                                              const ServerOptions& options, ClusterState& cluster,
                                              const ClusterState::GaveUp& gave_up);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_SETUP_H_
