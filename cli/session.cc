#include "cli/session.h"

#include <thread>

#include "cli/console.h"
#include "cli/credentials.h"
#include "cli/devices.h"
#include "cli/signals.h"

namespace samesum {
namespace {

absl::Status AwaitWorkers(const Session& session, int wanted, bool on_gpus, int wait_seconds) {
  const char* const kind = on_gpus ? "GPU workers" : "workers";
  const auto start = std::chrono::steady_clock::now();
  bool told = false;
  for (int round = 1;; ++round) {
    ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, session.client.ListWorkers());
    const auto gpus = std::ranges::count(list.processes(), "cuda", &v1::WorkerProcess::device);
    const int have = on_gpus ? static_cast<int>(gpus) : CountWorkers(list);
    if (have >= wanted) return absl::OkStatus();
    RETURN_IF_ERROR(session.CheckWorkers(/*all_needed=*/true));
    const auto waited = std::chrono::steady_clock::now() - start;
    if (StopRequested()) return absl::CancelledError("stopped while waiting for workers");
    if (waited > std::chrono::seconds(wait_seconds)) {
      return absl::UnavailableError(
          absl::StrFormat("%d of %d %s joined within %d s", have, wanted, kind, wait_seconds));
    }
    if (!session.local && !std::exchange(told, true)) {
      Say(absl::StrFormat("waiting for %s: %d of %d have joined", kind, have, wanted));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(std::min(round, 100)));
  }
}

}  // namespace

int CountWorkers(const v1::ListWorkersResponse& list) {
  int workers = 0;
  for (const v1::WorkerProcess& process : list.processes()) workers += process.workers();
  return workers;
}

absl::StatusOr<Client> ConnectTo(const std::string& coordinator, const SecurityFlags& security,
                                 int wait_seconds) {
  ASSIGN_OR_RETURN(Credentials credentials, CredentialsForCalling(security, coordinator));
  return Client::Connect(coordinator, {.wait = std::chrono::seconds(wait_seconds),
                                       .log = Say,
                                       .should_stop = StopRequested,
                                       .credentials = std::move(credentials)});
}

absl::StatusOr<Session> Session::Open(const ClusterFlags& flags, std::optional<Path> run_folder,
                                      bool overwrite) {
  constexpr int kLocalWaitSeconds = 120;
  ASSIGN_OR_RETURN(const bool on_gpus, WantsGpus(flags.device));
  std::unique_ptr<LocalCluster> local;
  if (flags.coordinator.empty()) {
    ASSIGN_OR_RETURN(local, LocalCluster::Start(flags, std::move(run_folder), overwrite));
  }
  const int wait = local ? kLocalWaitSeconds : flags.wait_seconds;
  ASSIGN_OR_RETURN(Client client, local ? Client::Connect(local->address())
                                        : ConnectTo(flags.coordinator, flags.security, wait));
  const int wanted = local ? local->workers() : std::max(flags.workers, on_gpus ? 1 : 0);
  Session session{std::move(local), std::move(client)};
  RETURN_IF_ERROR(AwaitWorkers(session, wanted, on_gpus, wait));
  return session;
}

}  // namespace samesum
