#include "formats/runs/tensorboard.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <thread>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/runs/run_replacement.h"

namespace samesum {
namespace {

// Writes a new event file in place of older ones. Returns its steps, or nothing if another run has
// taken the place of the one that was followed.
absl::StatusOr<std::optional<int64_t>> WriteEvents(const RunFiles& run, const Path& folder,
                                                   bool follow) {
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

  struct stat first {};
  stat(run.ledger().c_str(), &first);
  TensorBoardEvents events(run);
  while (true) {
    const bool last_look = !follow || StopRequested();
    ASSIGN_OR_RETURN(const std::string records, events.Next());
    RETURN_IF_ERROR(WriteAll(file, records, path));
    if (!records.empty()) continue;
    if (struct stat latest{};
        stat(run.ledger().c_str(), &latest) == 0 && latest.st_ino != first.st_ino)
      return std::nullopt;
    if (last_look) return events.steps();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

}  // namespace

absl::Status WriteTensorBoard(const TensorBoardFlags& flags) {
  RETURN_IF_ERROR(FinishReplacingRun(flags.run));
  const RunFiles run{flags.run};
  RETURN_IF_ERROR(Within("not a run folder", OpenFile(run.ledger(), O_RDONLY).status()));
  const Path folder = flags.output.empty() ? run.folder / "tensorboard" : Path(flags.output);
  RETURN_IF_ERROR(Within("--output", MakeFolders(folder)));
  std::optional<int64_t> steps;
  while (!steps) {
    ASSIGN_OR_RETURN(steps, WriteEvents(run, folder, flags.follow));
  }
  if (flags.json) {
    PrintJson({{"output", folder.string()}, {"steps", *steps}});
  } else {
    Print(absl::StrFormat("wrote %d steps to %s", *steps, folder.string()));
  }
  return absl::OkStatus();
}

}  // namespace samesum
