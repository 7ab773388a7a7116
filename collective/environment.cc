#include "collective/environment.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdlib>

#include "base/status.h"

namespace samesum {
namespace collective {
namespace {

std::string Variable(const char* name) {
  const char* const value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? value : "";
}

// The variables that a launcher sets.
struct Launcher {
  const char* sign;  // Only this launcher sets it.
  const char* rank;
  const char* size;
  const char* local_size;
  const char* hosts;
  std::array<const char*, 3> job;  // Together they tell one launch from another.
};

constexpr Launcher Torchrun(const char* sign) {
  return {sign,         "RANK",
          "WORLD_SIZE", "LOCAL_WORLD_SIZE",
          nullptr,      {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"}};
}

// One launcher may run under another, so the innermost comes first. Containers often export RANK
// and WORLD_SIZE for themselves, so without torchrun's own variable those come last. Slurm also
// sets its rank for the batch script, which has no step.
constexpr std::array<Launcher, 6> kLaunchers = {{
    {"SAMESUM_RANK", "SAMESUM_RANK", "SAMESUM_SIZE", nullptr, nullptr, {}},
    Torchrun("TORCHELASTIC_RUN_ID"),
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     nullptr,
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"PMI_RANK",
     "PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALNRANKS",
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID",
     "SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     nullptr,
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    Torchrun("RANK"),
}};

const Launcher* FindLauncher() {
  for (const Launcher& launcher : kLaunchers) {
    if (!Variable(launcher.sign).empty() && !Variable(launcher.size).empty()) return &launcher;
  }
  return nullptr;
}

absl::StatusOr<int> WholeNumber(const char* name) {
  int number = 0;
  if (absl::SimpleAtoi(Variable(name), &number)) return number;
  return Invalid("%s: %s is not a whole number", name, Quoted(Variable(name)));
}

// Anyone could have made a folder of that name in /tmp.
absl::StatusOr<std::string> PrivateFolder() {
  const std::string temporary = Variable("TMPDIR");
  std::string folder =
      absl::StrFormat("%s/samesum-store-%d", temporary.empty() ? "/tmp" : temporary, geteuid());
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return SystemError(errno, folder);
  struct stat info {};
  if (lstat(folder.c_str(), &info) != 0) return SystemError(errno, folder);
  if (S_ISDIR(info.st_mode) && info.st_uid == geteuid() && (info.st_mode & 077) == 0) return folder;
  return absl::PermissionDeniedError(folder +
                                     ": is not this user's private folder; set SAMESUM_STORE");
}

}  // namespace

bool IsLaunched() { return FindLauncher() != nullptr; }

absl::StatusOr<GroupOptions> ReadEnvironment() {
  GroupOptions options{.name = Variable("SAMESUM_NAME"),
                       .secret = Variable("SAMESUM_SECRET"),
                       .host = Variable("SAMESUM_HOST")};
  if (const Launcher* const launcher = FindLauncher()) {
    ASSIGN_OR_RETURN(options.rank, WholeNumber(launcher->rank));
    ASSIGN_OR_RETURN(options.size, WholeNumber(launcher->size));
    if (options.name.empty()) {
      for (const char* part : launcher->job) options.name += part ? Variable(part) + "/" : "";
    }
  }
  if (const std::string name = Variable("SAMESUM_TRANSPORT"); !name.empty()) {
    ASSIGN_OR_RETURN(options.transport, Within("SAMESUM_TRANSPORT", ParseTransportKind(name)));
  }
  if (const std::string text = Variable("SAMESUM_TIMEOUT"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0.001) || seconds > 1e9) {
      return Invalid("SAMESUM_TIMEOUT: must be a positive number of seconds, not %s", Quoted(text));
    }
    options.timeout = std::chrono::milliseconds(std::llround(1000 * seconds));
  }
  return options;
}

absl::Status ChooseStore(GroupOptions& options) {
  if (options.store || options.size <= 1) return absl::OkStatus();
  std::string folder = Variable("SAMESUM_STORE");
  if (folder.empty()) {
    const Launcher* const launcher = FindLauncher();
    const bool spread =
        launcher != nullptr &&
        (WholeNumber(launcher->hosts ? launcher->hosts : "").value_or(1) > 1 ||
         WholeNumber(launcher->local_size ? launcher->local_size : "").value_or(options.size) <
             options.size);
    if (spread) {
      return Invalid("the ranks are on several hosts; set SAMESUM_STORE to a folder that all see");
    }
    // All of this user's groups meet there, and two with one name would be mixed up.
    if (options.name.find_first_not_of('/') == std::string::npos) {
      return Invalid(
          "no launcher has named this group; set SAMESUM_NAME to something of its own, or "
          "SAMESUM_STORE to a folder of its own");
    }
    ASSIGN_OR_RETURN(folder, PrivateFolder());
  }
  ASSIGN_OR_RETURN(options.store, OpenFolderStore(folder));
  return absl::OkStatus();
}

}  // namespace collective

absl::StatusOr<GroupOptions> GroupOptions::FromEnvironment() {
  ASSIGN_OR_RETURN(GroupOptions options, collective::ReadEnvironment());
  RETURN_IF_ERROR(collective::ChooseStore(options));
  return options;
}

absl::StatusOr<TransportKind> ParseTransportKind(const std::string& name) {
  const std::string lower = absl::AsciiStrToLower(name);
  if (lower == "auto") return TransportKind::kAuto;
  if (lower == "threads") return TransportKind::kThreads;
  if (lower == "shm") return TransportKind::kSharedMemory;
  if (lower == "ucx") return TransportKind::kUcx;
  return Invalid("the transport must be auto, threads, shm or ucx, not %s", Quoted(name));
}

}  // namespace samesum
