#include "cli/local_cluster.h"

#include <cerrno>
#include <cstdlib>

#include "base/machine.h"
#include "kernels/isa.h"
#include "worker/worker.h"

namespace samesum {
namespace {

absl::StatusOr<Path> MakePrivateFolder() {
  // A socket's path has at most 107 bytes, and gRPC reads it as part of a URI.
  std::error_code error;
  std::string name = absolute(std::filesystem::temp_directory_path(error), error);
  if (error || name.size() > 80 || name.find_first_of("%?#") != std::string::npos) name = "/tmp";
  name += "/samesum-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return SystemError(errno, name);
  return name;
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const ClusterFlags& flags,
                                                                  std::optional<Path> run_folder,
                                                                  bool overwrite) {
  ASSIGN_OR_RETURN(const Device* const device, Within("--isa", FindCpuDevice(flags.isa)));
  ASSIGN_OR_RETURN(const Path folder, MakePrivateFolder());
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(folder));
  ASSIGN_OR_RETURN(cluster->server_,
                   Server::Start({.listen = "unix:" + (folder / "socket").string(),
                                  .data_root = "/",
                                  .state = folder,
                                  .only_run = std::move(run_folder),
                                  .overwrite = overwrite}));
  const WorkerOptions options{.coordinator = cluster->address(),
                              .threads = flags.workers > 0 ? flags.workers : UsableCpus(),
                              .device = device,
                              .cache = folder};
  cluster->worker_ = std::async(std::launch::async, [options, &stopping = cluster->stopping_] {
    return RunWorker(options, [&] { return stopping.load(); });
  });
  return cluster;
}

LocalCluster::~LocalCluster() {
  server_.reset();
  stopping_ = true;
  if (worker_.valid()) worker_.wait();
  std::error_code ignored;
  remove_all(folder_, ignored);
}

absl::Status LocalCluster::CheckWorkers() const {
  const bool ended = worker_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return ended ? worker_.get() : absl::OkStatus();
}

}  // namespace samesum
