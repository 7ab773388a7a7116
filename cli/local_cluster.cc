#include "cli/local_cluster.h"

#include <cerrno>
#include <cstdlib>
#include <numeric>

#include "base/machine.h"
#include "cli/console.h"
#include "cli/credentials.h"
#include "cli/devices.h"
#include "worker/worker.h"

namespace samesum {

absl::StatusOr<Path> MakePrivateFolder() {
  // A socket's path has at most 107 bytes, and gRPC reads it as part of a URI.
  std::error_code error;
  std::string name = absolute(std::filesystem::temp_directory_path(error), error);
  if (error || name.size() > 80 || name.find_first_of("%?#") != std::string::npos) name = "/tmp";
  name += "/samesum-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) return SystemError(errno, name);
  return name;
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(const ClusterFlags& flags,
                                                                  std::optional<Path> run_folder,
                                                                  bool overwrite) {
  ASSIGN_OR_RETURN(const int gpus, CountGpusFor(flags.device, flags.isa));
  ASSIGN_OR_RETURN(const TransportKind transport,
                   Within("--transport", ParseTransportKind(flags.transport)));
  Credentials for_pages;
  if (!flags.http.empty()) {
    ASSIGN_OR_RETURN(for_pages, CredentialsForServing(flags.security));
  }
  ASSIGN_OR_RETURN(const Path folder, MakePrivateFolder());
  std::unique_ptr<LocalCluster> cluster(new LocalCluster(folder));
  ASSIGN_OR_RETURN(cluster->server_,
                   Server::Start({.listen = "unix:" + (folder / "socket").string(),
                                  .http = flags.http,
                                  .insecure = flags.security.insecure,
                                  .data_root = "/",
                                  .state = folder,
                                  .only_run = std::move(run_folder),
                                  .overwrite = overwrite,
                                  .http_credentials = for_pages,
                                  .timeout = std::chrono::seconds(flags.recovery.timeout_seconds),
                                  .save_interval = flags.recovery.save_interval()}));
  if (!flags.http.empty()) Say("dashboard at " + cluster->server_->dashboard_url());
  RETURN_IF_ERROR(gpus > 0 ? cluster->StartGpus(flags, transport, gpus)
                           : cluster->StartCpus(flags, transport));
  return cluster;
}

std::vector<std::string> LocalCluster::ChildArguments(const ClusterFlags& flags) const {
  return {"--coordinator", address(), "--transport", flags.transport,
          "--cache",       folder_,   "--quiet"};
}

absl::Status LocalCluster::StartGpus(const ClusterFlags& flags, TransportKind transport,
                                     int present) {
  workers_ = flags.workers > 0 ? flags.workers : flags.processes > 0 ? flags.processes : present;
  if (workers_ > present)
    return Invalid("--workers: each needs a GPU of its own, and there are %d, not %d", present,
                   workers_);
  if ((flags.processes > 0 && flags.processes != workers_) ||
      transport == TransportKind::kThreads) {
    return Invalid(
        "--device cuda: each worker is a process, so leave out --processes and `--transport "
        "threads`");
  }
  std::vector<int> gpus(workers_);
  std::iota(gpus.begin(), gpus.end(), 0);
  std::map<std::string, std::string> environment = EnvironmentWith({}, "");
  environment.merge(LocalNcclSettings());
  launcher_.emplace(gpus, GpuLauncher::Options{ChildArguments(flags), environment, {}, Say});
  return absl::OkStatus();
}

absl::Status LocalCluster::StartCpus(const ClusterFlags& flags, TransportKind transport) {
  ASSIGN_OR_RETURN(const Device* const device, OpenDevice(-1, flags.isa));
  const bool for_processes =
      transport != TransportKind::kAuto && transport != TransportKind::kThreads;
  workers_ = flags.workers > 0 ? flags.workers : std::max(UsableCpus(), flags.processes);
  const int processes = flags.processes > 0 ? flags.processes : for_processes ? workers_ : 1;
  if (processes > workers_)
    return Invalid("--processes: %d need as many --workers, not %d", processes, workers_);
  if (processes > 1 && transport == TransportKind::kThreads)
    return Invalid("--transport: threads cannot connect %d --processes", processes);
  const auto threads_of = [&](int process) {
    return static_cast<int>(Share{process, processes}.Of(workers_).size());
  };

  const WorkerOptions options{.coordinator = address(),
                              .threads = threads_of(0),
                              .device = device,
                              .cache = folder_,
                              .transport = transport};
  worker_ = std::async(std::launch::async, [this, options] {
    return RunWorker(options, [this] { return stopping_.load(); });
  });
  for (int process = 1; process < processes; ++process) {
    std::vector<std::string> arguments = ChildArguments(flags);
    arguments.insert(arguments.begin(),
                     {"worker", "--threads", std::to_string(threads_of(process)), "--isa",
                      device->name(), "--parent", std::to_string(getpid())});
    // Detached, so that Ctrl-C reaches only this process, which needs the others to save.
    ASSIGN_OR_RETURN(Child child,
                     Child::Start(arguments, EnvironmentWith({}, ""), /*detached=*/true));
    others_.push_back(std::move(child));
  }
  return absl::OkStatus();
}

LocalCluster::~LocalCluster() {
  server_.reset();
  launcher_.reset();
  others_.clear();
  stopping_ = true;
  if (worker_.valid()) worker_.wait();
  std::error_code ignored;
  remove_all(folder_, ignored);
}

absl::Status LocalCluster::CheckWorkers(bool all_needed) {
  if (launcher_)
    return all_needed || !launcher_->running() ? launcher_->status() : absl::OkStatus();
  const bool ended = worker_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  absl::Status status = ended ? worker_.get() : absl::OkStatus();
  bool any_left = !ended;
  for (Child& child : others_) {
    const std::optional<int> ending = child.Wait({});
    any_left = any_left || !ending;
    if (ending.value_or(0) > 0) status.Update(absl::InternalError("a worker process has failed"));
  }
  return all_needed || !any_left ? status : absl::OkStatus();
}

}  // namespace samesum
