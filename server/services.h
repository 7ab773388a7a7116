// The gRPC services over the ClusterState. The arguments must outlive the services.

#ifndef SAMESUM_SERVER_SERVICES_H_
#define SAMESUM_SERVER_SERVICES_H_

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "server/jobs/cluster_state.h"
#include "server/options.h"

namespace samesum {

std::unique_ptr<grpc::Service> MakeClientService(ClusterState& cluster,
                                                 const ServerOptions& options);
std::unique_ptr<grpc::Service> MakeWorkerService(ClusterState& cluster,
                                                 const ServerOptions& options);

}  // namespace samesum

#endif  // SAMESUM_SERVER_SERVICES_H_
