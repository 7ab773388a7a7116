#ifndef SAMESUM_CLI_LOCAL_CLUSTER_H_
#define SAMESUM_CLI_LOCAL_CLUSTER_H_

#include <atomic>
#include <future>
#include <memory>
#include <optional>

#include "base/child.h"
#include "cli/commands.h"
#include "cli/launcher.h"
#include "samesum/communicator.h"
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

  int workers() const { return workers_; }

  // Fails once no worker is left, or with `all_needed`, once one has given up.
  absl::Status CheckWorkers(bool all_needed);

 private:
  explicit LocalCluster(Path folder) : folder_(std::move(folder)) {}

  absl::Status StartCpus(const ClusterFlags& flags, TransportKind transport);
  absl::Status StartGpus(const ClusterFlags& flags, TransportKind transport, int present);
  std::vector<std::string> ChildArguments(const ClusterFlags& flags) const;

  const Path folder_;
  std::unique_ptr<Server> server_;
  std::atomic<bool> stopping_ = false;
  int workers_ = 0;
  std::shared_future<absl::Status> worker_;  // Without GPUs, the first process is this one.
  std::vector<Child> others_;
  std::optional<GpuLauncher> launcher_;
};

// A new one for temporary files, whose name is short enough for a socket in it.
absl::StatusOr<Path> MakePrivateFolder();

}  // namespace samesum

#endif  // SAMESUM_CLI_LOCAL_CLUSTER_H_
