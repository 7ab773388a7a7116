#include "cli/session.h"

#include <absl/strings/match.h>

#include <thread>

#include "cli/console.h"
#include "cli/signals.h"

namespace samesum {
namespace {

absl::Status AwaitWorkers(const Session& session, int wanted, int wait_seconds) {
  const auto start = std::chrono::steady_clock::now();
  bool told = false;
  for (int round = 1;; ++round) {
    ASSIGN_OR_RETURN(const v1::ListWorkersResponse list, session.client.ListWorkers());
    const int have = CountWorkers(list);
    if (have >= wanted) return absl::OkStatus();
    RETURN_IF_ERROR(session.CheckWorkers());
    const auto waited = std::chrono::steady_clock::now() - start;
    if (StopRequested()) return absl::CancelledError("stopped while waiting for workers");
    if (waited > std::chrono::seconds(wait_seconds)) {
      return absl::UnavailableError(
          absl::StrFormat("%d of %d workers joined within %d s", have, wanted, wait_seconds));
    }
    if (!session.local && !std::exchange(told, true)) {
      Say(absl::StrFormat("waiting for workers: %d of %d have joined", have, wanted));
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

absl::StatusOr<Client> ConnectTo(const std::string& coordinator, int wait_seconds) {
  return Client::Connect(
      coordinator,
      {.wait = std::chrono::seconds(wait_seconds), .log = Say, .should_stop = StopRequested});
}

absl::StatusOr<Session> Session::Open(const ClusterFlags& flags, std::optional<Path> run_folder,
                                      bool overwrite) {
  constexpr int kLocalWaitSeconds = 120;
  if (!absl::EqualsIgnoreCase(flags.device, "cpu")) {
    return Invalid("--device: this build has only cpu, not %s", Quoted(flags.device));
  }
  std::unique_ptr<LocalCluster> local;
  if (flags.coordinator.empty()) {
    ASSIGN_OR_RETURN(local, LocalCluster::Start(flags, std::move(run_folder), overwrite));
  }
  const int wait = local ? kLocalWaitSeconds : flags.wait_seconds;
  ASSIGN_OR_RETURN(Client client, ConnectTo(local ? local->address() : flags.coordinator, wait));
  const int wanted = local ? local->workers() : flags.workers;
  Session session{std::move(local), std::move(client)};
  RETURN_IF_ERROR(AwaitWorkers(session, wanted, wait));
  return session;
}

}  // namespace samesum
