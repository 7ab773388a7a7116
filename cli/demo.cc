// The promise, shown with the commands that a user would type.

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include <list>

#include "base/child.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/credentials.h"
#include "cli/demo_files.h"
#include "cli/local_cluster.h"
#include "cli/signals.h"
#include "formats/arrays/array_file.h"
#include "formats/runs/run_files.h"
#include "server/server.h"

namespace samesum {
namespace {

using Words = std::vector<std::string>;

constexpr std::string_view kPrompt = "the ";

// Calls `meanwhile` every few milliseconds.
absl::Status RunCommand(
    const Words& words, const std::function<void()>& meanwhile = [] {}) {
  constexpr std::chrono::minutes kLongest(30);
  Print("");
  Print("$ samesum " + absl::StrJoin(words, " "));
  RETURN_IF_ERROR(FlushResults());
  ASSIGN_OR_RETURN(Child command, Child::Start(words, EnvironmentWith({}, ""), /*detached=*/false));
  const auto deadline = std::chrono::steady_clock::now() + kLongest;
  while (!StopRequested() && std::chrono::steady_clock::now() < deadline) {
    if (const std::optional<int> status = command.Wait(std::chrono::milliseconds(5))) {
      if (*status == 0) return absl::OkStatus();
      return absl::AbortedError(
          absl::StrFormat("`%s` has ended with status %d", words[0], *status));
    }
    meanwhile();
  }
  command.Terminate(std::chrono::seconds(5));
  return absl::CancelledError(StopRequested() ? "stopped" : "the demo has taken too long");
}

absl::Status ShowSample(const std::string& run) {
  RETURN_IF_ERROR(RunCommand({"generate", run + "/job.json", "--weights",
                              run + "/weights.safetensors", "--input", "prompt.npy", "--tokens",
                              "110", "--temperature", "0.5", "--output", "sample.npz"}));
  ASSIGN_OR_RETURN(const ArrayFile sample, OpenArray("sample.npz", {.key = "tokens"}));
  std::string text(kPrompt);
  for (const float letter : sample.array.ToFloats()) text += static_cast<char>(letter);
  Print("sample: " + text + "...");
  return absl::OkStatus();
}

// Of the one run in that coordinator's state.
int64_t StepsIn(const Path& state) {
  std::error_code ignored;
  for (const Path& run : std::filesystem::directory_iterator(state, ignored)) {
    if (const auto ledger = MapFile(RunFiles{run}.ledger()); ledger.ok())
      return std::ranges::count(ledger->view(), '\n');
  }
  return 0;
}

absl::Status TuneThroughAKill(Words tune, const Path& scratch) {
  ASSIGN_OR_RETURN(const auto server,
                   Server::Start({.listen = "unix:" + (scratch / "socket").string(),
                                  .data_root = ".",
                                  .state = scratch / "state"}));
  std::list<Child> workers;
  while (workers.size() < 3) {
    const Words words = {
        "worker",  "--coordinator", server->address(), "--threads", "1",
        "--cache", scratch,         "--quiet",         "--parent",  std::to_string(getpid())};
    ASSIGN_OR_RETURN(Child worker, Child::Start(words, EnvironmentWith({}, ""), /*detached=*/true));
    workers.push_back(std::move(worker));
  }
  tune.insert(tune.end(), {"--workers", "3", "--out", "three", "--coordinator", server->address()});
  RETURN_IF_ERROR(RunCommand(tune, [&] {
    const int64_t steps = workers.size() == 3 ? StepsIn(scratch / "state") : 0;
    if (steps < kDemoTuningSteps / 4 || steps == kDemoTuningSteps) return;
    workers.pop_front();
    Print(absl::StrFormat("*** killed a worker after step %d ***", steps));
    FlushResults().IgnoreError();
  }));
  if (workers.size() == 3)
    return absl::InternalError("the run ended before a worker could be killed");
  return server->Stop();
}

}  // namespace

absl::Status Demo(const DemoFlags& flags) {
  ASSIGN_OR_RETURN(const Path scratch, MakePrivateFolder());
  const absl::Cleanup tidy = [&] {
    std::error_code ignored;
    remove_all(scratch, ignored);
  };
  const Path folder = flags.out.empty() ? scratch / "demo" : Path(flags.out);
  if (std::error_code ignored; exists(folder, ignored) && !is_empty(folder, ignored))
    return Invalid("--out: %s must be a new or empty folder", flags.out);
  RETURN_IF_ERROR(Within("--out", MakeFolders(folder)));
  if (chdir(folder.c_str()) != 0) return SystemError(errno, folder.string());
  RETURN_IF_ERROR(WriteDemoFiles(".", kPrompt));

  Print("1. A tiny language model learns to tell fables, letter by letter.");
  RETURN_IF_ERROR(
      RunCommand({"train", "base.json", "--steps", "900", "--workers", "2", "--out", "base"}));
  RETURN_IF_ERROR(ShowSample("base"));

  Print("");
  Print("2. It is tuned on another text, by 2 workers.");
  const Words tune = {"train", "tune.json", "--from",
                      "base",  "--steps",   std::to_string(kDemoTuningSteps)};
  Words on_two = tune;
  on_two.insert(on_two.end(), {"--workers", "2", "--out", "two"});
  RETURN_IF_ERROR(RunCommand(on_two));

  Print("");
  Print("3. It is tuned again, by 3 workers in processes of their own. One is killed on the way.");
  RETURN_IF_ERROR(TuneThroughAKill(tune, scratch));

  Print("");
  Print("4. The two runs are compared: every step's digests, and the final weights.");
  RETURN_IF_ERROR(RunCommand({"diff", "two", "three"}));
  return ShowSample("three");
}

}  // namespace samesum
