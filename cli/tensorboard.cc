#include "formats/runs/tensorboard.h"

#include <fcntl.h>

#include <thread>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/runs/run_replacement.h"

namespace samesum {
namespace {

constexpr std::chrono::milliseconds kLookInterval(200);

// Writes a new event file in place of older ones. If another run takes the place of this one, it
// ends early.
absl::Status WriteEvents(TensorBoardEvents& events, const Path& folder, bool follow) {
  // A TensorBoard that is running notices only a file with a later name.
  constexpr std::string_view kEnding = ".samesum";
  const auto now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
  const Path path = folder / absl::StrFormat("events.out.tfevents.%d.%06d%s", now / 1'000'000,
                                             now % 1'000'000, std::string(kEnding));
  ASSIGN_OR_RETURN(const Descriptor file,
                   Within("--output", OpenFile(path, O_WRONLY | O_CREAT | O_EXCL)));
  std::error_code ignored;
  for (const Path& older : std::filesystem::directory_iterator(folder, ignored)) {
    if (older.filename().string().starts_with("events.out.tfevents.") &&
        older.extension() == kEnding && older != path)
      remove(older, ignored);
  }

  while (true) {
    const bool last_look = !follow || StopRequested();
    ASSIGN_OR_RETURN(const std::string records, events.Next());
    RETURN_IF_ERROR(WriteAll(file, records, path));
    if (!records.empty()) continue;
    if (last_look || events.RunWasReplaced()) return absl::OkStatus();
    std::this_thread::sleep_for(kLookInterval);
  }
}

// A follower may be started together with its run.
void AwaitLedger(const RunFiles& run, int seconds) {
  std::error_code ignored;
  if (seconds == 0 || exists(run.ledger(), ignored)) return;
  Say(absl::StrFormat("waiting for a run in %s", run.folder.string()));
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(seconds);
  while (!exists(run.ledger(), ignored) && !StopRequested() &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kLookInterval);
}

}  // namespace

absl::Status WriteTensorBoard(const TensorBoardFlags& flags) {
  RETURN_IF_ERROR(FinishReplacingRun(flags.run));
  const RunFiles run{flags.run};
  if (flags.follow) AwaitLedger(run, flags.wait_seconds);
  RETURN_IF_ERROR(Within("not a run folder", OpenFile(run.ledger(), O_RDONLY).status()));
  const Path folder = flags.output.empty() ? run.folder / "tensorboard" : Path(flags.output);
  RETURN_IF_ERROR(Within("--output", MakeFolders(folder)));
  std::optional<TensorBoardEvents> events;
  do {
    RETURN_IF_ERROR(WriteEvents(events.emplace(run), folder, flags.follow));
  } while (events->RunWasReplaced());
  if (flags.json) {
    PrintJson({{"output", folder.string()}, {"steps", events->steps()}});
  } else {
    Print(absl::StrFormat("wrote %d steps to %s", events->steps(), folder.string()));
  }
  return absl::OkStatus();
}

}  // namespace samesum
