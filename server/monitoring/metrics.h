#ifndef SAMESUM_SERVER_MONITORING_METRICS_H_
#define SAMESUM_SERVER_MONITORING_METRICS_H_

#include <string>

#include "base/credentials.h"
#include "server/jobs/cluster_state.h"

namespace samesum {

// The page /metrics, in Prometheus's text format. It is made from the ClusterState at each scrape,
// so series end with their jobs and workers.
std::string RenderMetrics(ClusterState& cluster, const Credentials& credentials);

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_METRICS_H_
