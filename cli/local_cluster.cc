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
  ASSIGN_OR_RETURN(const TransportKind transport,
                   Within("--transport", ParseTransportKind(flags.transport)));
  const bool for_processes =
      transport == TransportKind::kSharedMemory || transport == TransportKind::kUcx;
  const int workers = flags.workers > 0 ? flags.workers : std::max(UsableCpus(), flags.processes);
  const int processes = flags.processes > 0 ? flags.processes : for_processes ? workers : 1;
  if (processes > workers)
    return Invalid("--processes: %d need as many --workers, not %d", processes, workers);
  if (processes > 1 && transport == TransportKind::kThreads)
    return Invalid("--transport: threads cannot connect %d --processes", processes);
  const auto threads_of = [&](int process) {
    return static_cast<int>(Share{process, processes}.Of(workers).size());
  };

  ASSIGN_OR_RETURN(const Path folder, MakePrivateFolder());
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(folder));
  ASSIGN_OR_RETURN(cluster->server_,
                   Server::Start({.listen = "unix:" + (folder / "socket").string(),
                                  .data_root = "/",
                                  .state = folder,
                                  .only_run = std::move(run_folder),
                                  .overwrite = overwrite}));
  const WorkerOptions options{.coordinator = cluster->address(),
                              .threads = threads_of(0),
                              .device = device,
                              .cache = folder,
                              .transport = transport};
  cluster->worker_ = std::async(std::launch::async, [options, &stopping = cluster->stopping_] {
    return RunWorker(options, [&] { return stopping.load(); });
  });
  cluster->workers_ = workers;
  // Detached, so that Ctrl-C reaches only this process, which needs the others to save.
  for (int process = 1; process < processes; ++process) {
    ASSIGN_OR_RETURN(
        Child child,
        Child::Start({"worker", "--coordinator", cluster->address(), "--threads",
                      std::to_string(threads_of(process)), "--isa", device->name(), "--transport",
                      flags.transport, "--cache", folder, "--parent", std::to_string(getpid())},
                     {}, /*detached=*/true));
    cluster->others_.push_back(std::move(child));
  }
  return cluster;
}

LocalCluster::~LocalCluster() {
  server_.reset();
  others_.clear();
  stopping_ = true;
  if (worker_.valid()) worker_.wait();
  std::error_code ignored;
  remove_all(folder_, ignored);
}

absl::Status LocalCluster::CheckWorkers() {
  for (Child& child : others_) {
    if (child.Wait({}).value_or(0) > 0) return absl::InternalError("a worker process has failed");
  }
  const bool ended = worker_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  return ended ? worker_.get() : absl::OkStatus();
}

}  // namespace samesum
