// The commands that run until they are told to stop.

#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "base/machine.h"
#include "cli/commands.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "kernels/isa.h"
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

}  // namespace

absl::Status Serve(const ServeFlags& flags) {
  ASSIGN_OR_RETURN(const auto server, Server::Start({.listen = flags.listen,
                                                     .http = flags.http,
                                                     .insecure = flags.insecure,
                                                     .data_root = flags.data_root,
                                                     .state = flags.state,
                                                     .log = Say}));
  if (flags.json) {
    PrintJson({{"listen", server->address()}, {"http", server->http_address()}});
  } else {
    Print("listening on " + server->address());
    if (!flags.http.empty()) Print("metrics at http://" + server->http_address() + "/metrics");
  }
  while (!StopRequested()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  Say("saving the jobs; signal again to stop at once");
  return server->Stop();
}

absl::Status Work(const WorkerFlags& flags) {
  ASSIGN_OR_RETURN(const Device* const device, Within("--isa", FindCpuDevice(flags.isa)));
  ASSIGN_OR_RETURN(const TransportKind transport,
                   Within("--transport", ParseTransportKind(flags.transport)));
  const auto should_stop = [&] {
    return StopRequested() || (flags.parent != 0 && getppid() != flags.parent);
  };
  return RunWorker({.coordinator = flags.coordinator,
                    .threads = flags.threads > 0 ? flags.threads : UsableCpus(),
                    .device = device,
                    .cache = flags.cache.empty() ? DefaultCache() : Path(flags.cache),
                    .wait = std::chrono::seconds(flags.wait_seconds),
                    .timeout = std::chrono::seconds(flags.timeout_seconds),
                    .transport = transport,
                    .log = flags.parent != 0 ? NoLog : Say},
                   should_stop);
}

}  // namespace samesum
