#ifndef SAMESUM_CLI_LOCAL_CLUSTER_H_
#define SAMESUM_CLI_LOCAL_CLUSTER_H_

#include <atomic>
#include <future>
#include <memory>
#include <optional>

#include "cli/commands.h"
#include "server/server.h"

namespace samesum {

// A coordinator and workers for one command. They talk over a Unix socket in a folder that only
// this user can enter.
class LocalCluster {
 public:
  // Without `run_folder`, runs are thrown away with the cluster.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const ClusterFlags& flags,
                                                             std::optional<Path> run_folder,
                                                             bool overwrite);
  ~LocalCluster();

  std::string address() const { return server_->address(); }

  // Fails once the workers have given up.
  absl::Status CheckWorkers() const;

 private:
  explicit LocalCluster(Path folder) : folder_(std::move(folder)) {}

  const Path folder_;
  std::unique_ptr<Server> server_;
  std::atomic<bool> stopping_ = false;
  std::shared_future<absl::Status> worker_;
};

}  // namespace samesum

#endif  // SAMESUM_CLI_LOCAL_CLUSTER_H_
