// Opens a run folder as a crash, a full disk or a damaged file may have left it.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "formats/runs/run_folder.h"

namespace samesum {
namespace {

absl::StatusOr<Descriptor> ClaimLedger(const RunFiles& run, int flags) {
  ASSIGN_OR_RETURN(Descriptor ledger, OpenFile(run.ledger(), flags));
  if (LockAlone(ledger)) return ledger;
  return absl::AlreadyExistsError(run.folder.string() + ": holds a run that is under way");
}

absl::Status CutLedger(const RunFiles& run, const Descriptor& ledger, const LedgerSurvey& survey) {
  if (ftruncate(ledger.get(), survey.bytes) != 0 || lseek(ledger.get(), 0, SEEK_END) < 0)
    return SystemError(errno, run.ledger().string());
  return absl::OkStatus();
}

// The newest checkpoint that is whole and that the ledger reaches, if any. `steps` loses those
// after it, which go to `unusable`.
absl::StatusOr<std::optional<Checkpoint>> FindCheckpoint(const RunFiles& run, int64_t ledger_steps,
                                                         std::vector<int64_t>& steps,
                                                         std::map<int64_t, std::string>& unusable) {
  for (; !steps.empty(); steps.pop_back()) {
    const int64_t step = steps.back();
    absl::StatusOr<Checkpoint> read = ReadCheckpoint(run.checkpoint(step));
    if (!read.ok() && !IsDamage(read.status())) return read.status();
    if (read.ok() && read->step == step && step <= ledger_steps) return *std::move(read);
    unusable[step] = !read.ok() ? MessageOf(read.status())
                                : run.checkpoint(step).string() + ": the ledger has no line for it";
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<RunFolder::Opened> RunFolder::Open(const Path& folder, const Checkpoint* start,
                                                  LedgerSurvey::Visit visit, Belongs belongs) {
  const RunFiles run{folder};
  ASSIGN_OR_RETURN(Descriptor ledger, ClaimLedger(run, O_RDWR));
  ASSIGN_OR_RETURN(const LedgerSurvey survey, LedgerSurvey::Take(run.ledger(), visit));

  // Past the newest checkpoint the ledger was not synced, so anything may have become of it.
  std::vector<int64_t> steps = run.CheckpointSteps();
  if (!steps.empty() && steps.back() > survey.steps + 1) {
    return absl::DataLossError(absl::StrFormat(
        "%s: is damaged or cut short at step %d, though it was synced through step %d",
        run.ledger().string(), survey.steps + 1, steps.back()));
  }
  std::map<int64_t, std::string> unusable;
  ASSIGN_OR_RETURN(std::optional<Checkpoint> newest,
                   FindCheckpoint(run, survey.steps, steps, unusable));
  if (!newest && start == nullptr) {
    return absl::DataLossError(folder.string() + ": has no checkpoint to go on from" +
                               (unusable.empty() ? "" : "; " + unusable.rbegin()->second));
  }
  if (newest) RETURN_IF_ERROR(belongs(*newest, Ledger(run.ledger(), Descriptor(), survey)));

  // Nothing has been changed so far, and what goes now can be computed again.
  Opened opened{.step = survey.steps, .saved_step = newest ? newest->step : 0};
  RemoveDrafts(run);
  for (const auto& [step, why] : unusable) {
    unlink(run.checkpoint(step).c_str());
    opened.repairs.push_back(absl::StrFormat("%s; going on from step %d", why, opened.saved_step));
  }
  if (survey.torn) {
    opened.repairs.push_back(absl::StrFormat("%s: was torn after step %d, and has been cut there",
                                             run.ledger().string(), survey.steps));
  }
  RETURN_IF_ERROR(CutLedger(run, ledger, survey));
  RETURN_IF_ERROR(MakeFolders(run.checkpoints()));

  opened.folder.reset(new RunFolder(folder, std::move(ledger), survey));
  opened.folder->checkpoints_.insert(steps.begin(), steps.end());
  const std::vector<int64_t> batches = run.BatchSteps();
  opened.folder->oldest_batch_ = batches.empty() ? opened.saved_step + 1 : batches.front();
  opened.last_batch = survey.steps;
  while (std::ranges::binary_search(batches, opened.last_batch + 1)) ++opened.last_batch;
  const absl::StatusOr<std::string> saved = opened.folder->Save(newest ? *newest : *start);
  if (absl::IsResourceExhausted(saved.status()) && newest && newest->step > 0) {
    // The disk is still full. The weights count as not saved, so they will be written again.
    opened.saved_step = steps.size() > 1 ? steps[steps.size() - 2] : 0;
    opened.repairs.push_back(MessageOf(saved.status()));
  } else {
    ASSIGN_OR_RETURN(opened.weights_sha256, saved);
  }
  for (const std::string& repair : opened.repairs)
    opened.folder->Log("repaired", {{"message", repair}});
  return opened;
}

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::OpenLedgerAlone(const Path& folder,
                                                                      LedgerSurvey::Visit visit) {
  const RunFiles run{folder};
  RETURN_IF_ERROR(MakeFolders(folder));
  ASSIGN_OR_RETURN(Descriptor ledger, ClaimLedger(run, O_RDWR | O_CREAT));
  ASSIGN_OR_RETURN(const LedgerSurvey survey, LedgerSurvey::Take(run.ledger(), visit));
  RETURN_IF_ERROR(CutLedger(run, ledger, survey));
  return std::unique_ptr<RunFolder>(new RunFolder(folder, std::move(ledger), survey));
}

}  // namespace samesum
