#include "collective/launch.h"

#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>

#include "base/status.h"

namespace samesum::collective {
namespace {

// The variables that a launcher sets.
struct Launcher {
  const char* sign;  // Only this launcher sets it.
  const char* rank;
  const char* size;
  const char* local_size;
  const char* hosts;
  std::array<const char*, 3> job;  // Together they tell one launch from another.
  // Whether it may have started a program that then set RANK and WORLD_SIZE for its children.
  bool may_be_outermost = true;

  bool IsPresent() const { return !Variable(sign).empty() && !Variable(size).empty(); }
};

constexpr Launcher Torchrun(const char* sign) {
  return {.sign = sign,
          .rank = "RANK",
          .size = "WORLD_SIZE",
          .local_size = "LOCAL_WORLD_SIZE",
          .job = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"},
          .may_be_outermost = false};
}

// Hydra, the mpiexec of MPICH and Intel MPI, sets it.
constexpr const char* kHydraLocalSize = "MPI_LOCALNRANKS";

// One launcher may run under another, so the innermost comes first. Slurm also sets its rank for
// the batch script, which has no step.
constexpr std::array<Launcher, 6> kLaunchers = {{
    {.sign = "SAMESUM_RANK",
     .rank = "SAMESUM_RANK",
     .size = "SAMESUM_SIZE",
     .may_be_outermost = false},
    Torchrun("TORCHELASTIC_RUN_ID"),
    {.sign = "OMPI_COMM_WORLD_RANK",
     .rank = "OMPI_COMM_WORLD_RANK",
     .size = "OMPI_COMM_WORLD_SIZE",
     .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE",
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {.sign = "PMI_RANK",
     .rank = "PMI_RANK",
     .size = "PMI_SIZE",
     .local_size = kHydraLocalSize,
     .hosts = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {.sign = "SLURM_PROCID",
     .rank = "SLURM_PROCID",
     .size = "SLURM_STEP_NUM_TASKS",
     .hosts = "SLURM_STEP_NUM_NODES",
     .job = {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    Torchrun("RANK"),
}};

// RANK and WORLD_SIZE alone. A container sets them around a launcher, to count its hosts, and a
// script sets them under one, for the processes that it starts. Only the latter makes more ranks.
constexpr const Launcher& kPlainVariables = kLaunchers.back();

absl::StatusOr<int> WholeNumber(const char* name) {
  int number = 0;
  if (absl::SimpleAtoi(Variable(name), &number)) return number;
  return Invalid("%s: %s is not a whole number", name, Quoted(Variable(name)));
}

int NumberOr(const char* name, int otherwise) {
  return name != nullptr ? WholeNumber(name).value_or(otherwise) : otherwise;
}

const Launcher* FirstLauncher() {
  const auto found = std::ranges::find_if(kLaunchers, &Launcher::IsPresent);
  return found == kLaunchers.end() ? nullptr : &*found;
}

bool PlainVariablesHaveMoreRanks(const Launcher& launcher) {
  return launcher.may_be_outermost && kPlainVariables.IsPresent() &&
         NumberOr(kPlainVariables.size, 0) > NumberOr(launcher.size, INT32_MAX);
}

// A launcher with a single task has only given a script its place to run.
const Launcher* FindLauncher() {
  const Launcher* const first = FirstLauncher();
  const bool gives_way =
      first != nullptr && PlainVariablesHaveMoreRanks(*first) && NumberOr(first->size, 0) == 1;
  return gives_way ? &kPlainVariables : first;
}

std::string Settings(const Launcher& launcher) {
  return absl::StrFormat("%s=%s and %s=%s", launcher.rank, Variable(launcher.rank), launcher.size,
                         Variable(launcher.size));
}

std::string JobOf(const Launcher* launcher) {
  std::string name;
  for (size_t i = 0; launcher != nullptr && i < launcher->job.size(); ++i) {
    if (launcher->job[i] != nullptr) name += Variable(launcher->job[i]) + "/";
  }
  return name;
}

// Zero if it cannot be read.
int ParentOf(int process) {
  std::ifstream status(absl::StrFormat("/proc/%d/status", process));
  for (std::string word; status >> word && word != "PPid:";) continue;
  int parent = 0;
  status >> parent;
  return parent;
}

bool StartedWith(int process, const std::string& variable) {
  std::ifstream settings(absl::StrFormat("/proc/%d/environ", process));
  for (std::string setting; std::getline(settings, setting, '\0');) {
    if (setting.starts_with(variable + "=")) return true;
  }
  return false;
}

}  // namespace

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsLaunched() { return FirstLauncher() != nullptr; }

absl::StatusOr<RankAndSize> LaunchedRank() {
  const Launcher* const launcher = FindLauncher();
  if (launcher == nullptr) {
    const Launcher& own = kLaunchers.front();
    if (NumberOr(own.rank, 0) == 0 && NumberOr(own.size, 1) == 1) return RankAndSize{};
    return Invalid("%s and %s come together", own.rank, own.size);
  }
  if (PlainVariablesHaveMoreRanks(*launcher)) {
    return Invalid(
        "two launchers disagree: one has set %s, the other %s; set SAMESUM_RANK and SAMESUM_SIZE "
        "to the pair that is meant",
        Settings(*launcher), Settings(kPlainVariables));
  }
  ASSIGN_OR_RETURN(const int rank, WholeNumber(launcher->rank));
  ASSIGN_OR_RETURN(const int size, WholeNumber(launcher->size));
  return RankAndSize{rank, size};
}

std::string LaunchName() {
  const std::string name = JobOf(FindLauncher());
  return name.find_first_not_of('/') != std::string::npos ? name : JobOf(FirstLauncher());
}

// Hydra starts all ranks of a host from one process, maybe by way of a script for each.
std::string LaunchNameOnThisHost() {
  if (Variable(kHydraLocalSize).empty()) return "";
  int ancestor = getppid();
  while (ancestor > 0 && StartedWith(ancestor, kHydraLocalSize)) ancestor = ParentOf(ancestor);
  return ancestor > 1 ? absl::StrFormat("mpiexec/%d", ancestor) : "";
}

bool LaunchSpansHosts(int size) {
  const Launcher* const launcher = FindLauncher();
  return launcher != nullptr &&
         (NumberOr(launcher->hosts, 1) > 1 || NumberOr(launcher->local_size, size) < size);
}

}  // namespace samesum::collective
