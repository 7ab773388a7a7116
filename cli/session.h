#ifndef SAMESUM_CLI_SESSION_H_
#define SAMESUM_CLI_SESSION_H_

#include <memory>
#include <optional>

#include "cli/local_cluster.h"
#include "client/client.h"

namespace samesum {

absl::StatusOr<Client> ConnectTo(const std::string& coordinator, const SecurityFlags& security,
                                 int wait_seconds);

// A command's connection to the cluster that its flags name, with the workers that they ask for.
struct Session {
  // See LocalCluster for the last two, which a remote coordinator ignores.
  static absl::StatusOr<Session> Open(const ClusterFlags& flags,
                                      std::optional<Path> run_folder = std::nullopt,
                                      bool overwrite = false);

  absl::Status CheckWorkers(bool all_needed = false) const {
    return local ? local->CheckWorkers(all_needed) : absl::OkStatus();
  }

  std::unique_ptr<LocalCluster> local;
  Client client;
};

int CountWorkers(const v1::ListWorkersResponse& list);

}  // namespace samesum

#endif  // SAMESUM_CLI_SESSION_H_
