#include <algorithm>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/runs/comparison.h"
#include "formats/runs/final_digests.h"
#include "formats/runs/run_replacement.h"
#include "formats/runs/step_log.h"

namespace samesum {
namespace {

// Runs that are known to have been saved at different steps cannot be held to the same file.
absl::StatusOr<bool> WeightsDiffer(const RunFiles& a, const RunFiles& b) {
  const std::vector<int64_t> first = a.CheckpointSteps();
  const std::vector<int64_t> second = b.CheckpointSteps();
  const bool known = !first.empty() && !second.empty();
  if (std::error_code ignored;
      known ? first.back() != second.back()
            : !exists(a.weights(), ignored) || !exists(b.weights(), ignored)) {
    if (exists(a.job(), ignored) || exists(b.job(), ignored))
      Say("warning: the runs have no weights of the same step, so only their ledgers were "
          "compared");
    return false;
  }
  ASSIGN_OR_RETURN(const Bytes left, MapFile(a.weights()));
  ASSIGN_OR_RETURN(const Bytes right, MapFile(b.weights()));
  return left.view() != right.view();
}

// For two runs of users' own models with the same `steps`, whose ledgers lack the last update.
absl::StatusOr<std::optional<StepDifference>> FinalDifference(const RunFiles& a, const RunFiles& b,
                                                              int64_t steps) {
  if (std::error_code ignored; steps == 0 || exists(a.job(), ignored) || exists(b.job(), ignored))
    return std::nullopt;
  ASSIGN_OR_RETURN(const std::optional<FinalDigests> first, FinalDigests::Read(a));
  ASSIGN_OR_RETURN(const std::optional<FinalDigests> second, FinalDigests::Read(b));
  if (!first || !second) {
    Say(absl::StrFormat(
        "warning: %s has no record of its final weights, so the update of step %d was not compared",
        (first ? b : a).folder.string(), steps));
    return std::nullopt;
  }
  if (first->by_tensor == second->by_tensor) return std::nullopt;
  return StepDifference{steps, first->Beside(*second)};
}

// It only explains a difference, so a record that cannot be read changes no verdict.
std::vector<std::string> PossibleCauses(const RunFiles& a, const RunFiles& b, int64_t step) {
  absl::StatusOr<std::vector<std::string>> causes = EnvironmentDifferences(a, b, step);
  if (causes.ok()) return *std::move(causes);
  Say("warning: the environments were not compared: " + MessageOf(causes.status()));
  return {};
}

// Leaves a screenful of `lines`, and returns how many it took away.
template <typename Line>
size_t Shorten(std::vector<Line>& lines) {
  constexpr size_t kMostLines = 20;
  const size_t all = lines.size();
  lines.resize(std::min(all, kMostLines));
  return all - lines.size();
}

void PrintLeftOut(size_t count, const char* what) {
  if (count > 0) Print(absl::StrFormat("%d more %s differ; --json lists them", count, what));
}

}  // namespace

absl::Status Diff(const DiffFlags& flags) {
  StopAtOnceOnSignals();
  const RunFiles a{flags.a};
  const RunFiles b{flags.b};
  RETURN_IF_ERROR(FinishReplacingRun(a.folder));
  RETURN_IF_ERROR(FinishReplacingRun(b.folder));
  ASSIGN_OR_RETURN(LedgerComparison ledgers,
                   Within("not a run folder", LedgerComparison::Open(a, b)));
  RETURN_IF_ERROR(ledgers.Advance());
  ASSIGN_OR_RETURN(const auto settings, JobDifferences(a, b));
  std::optional<StepDifference> difference = ledgers.difference();
  const bool same_ledgers = !difference && !ledgers.longer();
  if (same_ledgers) {
    ASSIGN_OR_RETURN(difference, FinalDifference(a, b, ledgers.equal_steps()));
  }

  JsonObject result = {{"identical", false},
                       {"equal_steps", ledgers.equal_steps()},
                       {"job_differences", settings ? JsonObject(*settings) : JsonObject()}};
  std::vector<std::vector<std::string>> table = {{"", flags.a, flags.b}};
  std::string verdict = "identical";
  std::vector<std::string> causes;
  if (difference) {
    // A line has the weights from before its step, which the step before it has made.
    causes = PossibleCauses(a, b, difference->step);
    if (causes.empty() && difference->step > 1) causes = PossibleCauses(a, b, difference->step - 1);
    if (!causes.empty()) result["environment_differences"] = causes;
    verdict = same_ledgers ? absl::StrFormat("step %d: the %s differs", difference->step,
                                             difference->first().name)
                           : difference->Text();
    result["step"] = difference->step;
    result["tensor"] = difference->first().name;
    for (const StepDifference::Field& field : difference->fields) {
      if (!field.differs()) continue;
      table.push_back({field.name, field.a, field.b});
      result["values"].push_back({{"name", field.name}, {"a", field.a}, {"b", field.b}});
    }
  } else if (ledgers.longer()) {
    result["step"] = ledgers.equal_steps() + 1;
    verdict =
        absl::StrFormat("step %d: only %s has it; the steps before it are the same",
                        ledgers.equal_steps() + 1, *ledgers.longer() == 0 ? flags.a : flags.b);
  } else {
    ASSIGN_OR_RETURN(const bool differ, WeightsDiffer(a, b));
    if (differ && ledgers.equal_steps() == 0) {
      result["step"] = 0;
      verdict = "step 0: the initial weights differ";
    } else if (differ) {
      verdict =
          "the ledgers are the same, but weights.safetensors differs; `samesum verify` says which "
          "is wrong";
    }
    result["identical"] = !differ;
  }

  result["verdict"] = verdict;
  if (flags.json) {
    PrintJson(result);
  } else {
    Print(verdict);
    const size_t more_values = Shorten(table);
    if (table.size() > 1) PrintTable(table);
    PrintLeftOut(more_values, "of the step's values");
    for (const std::string& cause : causes) Print("the runs differ in " + cause);
    std::vector<std::string> shown = settings.value_or(std::vector<std::string>());
    const size_t more_settings = Shorten(shown);
    for (const std::string& setting : shown) Print("the jobs differ in " + setting);
    PrintLeftOut(more_settings, "of the settings");
    if (settings && settings->empty() && table.size() > 1) {
      Print("the jobs and the files that they name are the same");
    }
  }
  return result["identical"] ? absl::OkStatus() : absl::AbortedError("the runs differ");
}

}  // namespace samesum
