// The commands that run until they are told to stop.

#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/credentials.h"
#include "cli/devices.h"
#include "cli/json_line.h"
#include "cli/launcher.h"
#include "cli/signals.h"
#include "kernels/gpu.h"
#include "server/server.h"
#include "worker/worker.h"

namespace samesum {
namespace {

Path DefaultCache() {
  const char* const cache = std::getenv("XDG_CACHE_HOME");
  const char* const home = std::getenv("HOME");
  if (cache != nullptr && *cache == '/') return Path(cache) / "samesum";
  return Path(home != nullptr ? home : ".") / ".cache" / "samesum";
}

[[noreturn]] void AskForRestart(const absl::Status& why) {
  Say(MessageOf(why));
  std::_Exit(kRestartWorker);  // The driver's own clean-up might wait for the GPU.
}

absl::Status WorkOnGpus(const WorkerFlags& flags, const Credentials& credentials) {
  ASSIGN_OR_RETURN(const std::vector<int> gpus, Within("--gpus", ChooseGpus(flags.gpus)));
  std::vector<std::string> arguments = {"--coordinator", flags.coordinator,
                                        "--transport",   flags.transport,
                                        "--timeout",     std::to_string(flags.timeout_seconds),
                                        "--wait",        std::to_string(flags.wait_seconds)};
  if (!flags.cache.empty()) arguments.insert(arguments.end(), {"--cache", flags.cache});
  if (flags.even_grains) arguments.emplace_back("--even-grains");
  if (flags.security.insecure) arguments.emplace_back("--insecure");
  // A worker that is told to stop first waits for the coordinator to save.
  GpuLauncher launcher(gpus, {arguments, EnvironmentWith(flags.security, credentials.token),
                              WorkerOptions().grace + std::chrono::seconds(10), Say});
  while (!StopRequested() && launcher.running())
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  launcher.Stop();
  return launcher.status();
}

}  // namespace

absl::Status Serve(const ServeFlags& flags) {
  ASSIGN_OR_RETURN(const Credentials credentials, CredentialsForServing(flags.security));
  ASSIGN_OR_RETURN(const auto server,
                   Server::Start({.listen = flags.listen,
                                  .http = flags.http,
                                  .insecure = flags.security.insecure,
                                  .data_root = flags.data_root,
                                  .state = flags.state,
                                  .log = Say,
                                  .credentials = credentials,
                                  .http_credentials = credentials,
                                  .timeout = std::chrono::seconds(flags.recovery.timeout_seconds),
                                  .save_interval = flags.recovery.save_interval()}));
  if (flags.json) {
    PrintJson({{"listen", server->address()}, {"http", server->http_address()}});
  } else {
    Print("listening on " + server->address());
    if (!flags.http.empty()) {
      Print("dashboard at " + server->dashboard_url());
      Print("metrics at " + server->dashboard_url() + "metrics");
    }
  }
  while (!StopRequested()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  Say("saving the jobs; signal again to stop at once");
  return server->Stop();
}

absl::Status Work(const WorkerFlags& flags) {
  ASSIGN_OR_RETURN(const TransportKind transport,
                   Within("--transport", ParseTransportKind(flags.transport)));
  const absl::StatusOr<Credentials> read = CredentialsForCalling(flags.security, flags.coordinator);
  // Not the status for wrong settings: a worker that is started again finds the renewed file.
  if (absl::IsOutOfRange(read.status())) return absl::UnavailableError(read.status().message());
  ASSIGN_OR_RETURN(const Credentials credentials, read);
  if (!flags.gpus.empty()) return WorkOnGpus(flags, credentials);
  const absl::StatusOr<const Device*> opened = OpenDevice(flags.gpu, flags.isa);
  if (absl::IsUnavailable(opened.status())) AskForRestart(opened.status());
  ASSIGN_OR_RETURN(const Device* const device, opened);
  const auto should_stop = [&] {
    return StopRequested() || (flags.parent != 0 && getppid() != flags.parent);
  };
  absl::Status status =
      RunWorker({.coordinator = flags.coordinator,
                 .threads = flags.gpu >= 0      ? 1
                            : flags.threads > 0 ? flags.threads
                                                : UsableCpus(),
                 .device = device,
                 .cache = flags.cache.empty() ? DefaultCache() : Path(flags.cache),
                 .wait = std::chrono::seconds(flags.wait_seconds),
                 .timeout = std::chrono::seconds(flags.timeout_seconds),
                 .transport = transport,
                 .log = flags.quiet ? NoLog : Say,
                 .credentials = credentials,
                 .even_grains = flags.even_grains},
                should_stop);
  if (!HealthOf(*device).ok()) AskForRestart(HealthOf(*device));
  return status;
}

}  // namespace samesum
