#ifndef SAMESUM_SERVER_JOBS_GENERATION_STREAM_H_
#define SAMESUM_SERVER_JOBS_GENERATION_STREAM_H_

#include "samesum/v1/coordinator.pb.h"
#include "server/jobs/cluster_state.h"

namespace samesum {

// Sends one GenerateResponse, with these tensors.
using WriteGenerated = absl::FunctionRef<absl::Status(const v1::GenerateResponse&, const Tensors&)>;

// One call of Generate. It takes turns with the job's steps and with other jobs, and however it
// ends, the workers drop its cache.
absl::Status StreamGeneration(ClusterState& cluster, Job& job, const v1::GenerateRequest& request,
                              const Tensors& tensors, const ClusterState::GaveUp& gave_up,
                              WriteGenerated write);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_GENERATION_STREAM_H_
