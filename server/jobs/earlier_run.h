#ifndef SAMESUM_SERVER_JOBS_EARLIER_RUN_H_
#define SAMESUM_SERVER_JOBS_EARLIER_RUN_H_

#include <string>
#include <vector>

#include "server/jobs/cluster_state.h"

namespace samesum {

// The latest weights of the run with that `name`, for the new `job`. Those that it freezes are left
// out if it would start with the same anyway. Adapters that it does not have are merged.
absl::StatusOr<Tensors> WeightsToStartFrom(const std::string& name, const JobDefinition& job,
                                           ClusterState& cluster,
                                           const ClusterState::GaveUp& gave_up,
                                           std::vector<std::string>& warnings);

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_EARLIER_RUN_H_
