#include "worker/verification.h"

#include <algorithm>
#include <cerrno>

#include "formats/arrays/safetensors.h"
#include "formats/io/sha256.h"
#include "formats/runs/comparison.h"
#include "formats/runs/job_file.h"
#include "formats/runs/ledger.h"
#include "model/checks/provenance.h"
#include "model/train/lone_peers.h"
#include "model/train/saved_state.h"
#include "model/train/starting_weights.h"
#include "worker/data_files.h"

namespace samesum {
namespace {

template <typename... Args>
absl::Status Damaged(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::DataLossError(absl::StrFormat(format, args...));
}

// For a file of the run's own, which has no business being unreadable.
template <typename T>
absl::StatusOr<T> OrDamaged(absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return absl::DataLossError(result.status().message());
}

}  // namespace

// A run writes a batch before its ledger line, and that line before its checkpoint. It replaces the
// weights and removes old batches only after a change to its checkpoints.
std::optional<Verification::Snapshot> Verification::Snapshot::Take(const RunFiles& run) {
  Snapshot files;
  files.checkpoint_steps = run.CheckpointSteps();
  files.weights = MapFile(run.weights());
  files.ledger = LineReader::Open(run.ledger());
  if (files.ledger.ok()) files.ledger_size = files.ledger->file_size();
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(run.batches(), ignored))
    files.batches.emplace(entry.path(), MapFile(entry.path()));
  if (run.CheckpointSteps() != files.checkpoint_steps) return std::nullopt;

  // These are hashed as they are read, which may take as long as the run needs for its next one.
  for (const int64_t step : files.checkpoint_steps) {
    const auto& checkpoint = files.checkpoints[step] = ReadCheckpoint(run.checkpoint(step));
    if (!checkpoint.ok() && run.CheckpointSteps() != files.checkpoint_steps) return std::nullopt;
  }
  return files;
}

absl::StatusOr<Verification> Verification::Open(const RunFiles& run, const Device& device,
                                                Team& team) {
  constexpr int kMostAttempts = 100;
  ASSIGN_OR_RETURN(const v1::Job job, ReadStoredJob(run));
  ASSIGN_OR_RETURN(Graph graph, Within(run.job().string(), Graph::Build(job)));
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    std::optional<Snapshot> files = Snapshot::Take(run);
    if (!files) continue;
    Verification verification(run, *std::move(files), std::move(graph), device, team);
    verification.start_is_gone_ =
        StartsFromPretrained(job) && !verification.graph_.has_frozen() &&
        absl::IsNotFound(PretrainedFolder::Find(job.model().pretrained()).status());
    return verification;
  }
  return absl::UnavailableError(run.folder.string() +
                                ": its checkpoints change faster than they can be opened; try "
                                "again when the run is slower or over");
}

absl::StatusOr<int64_t> Verification::CheckChain() {
  if (!files_.ledger.ok()) return absl::DataLossError(files_.ledger.status().message());
  const auto keep = [&](int64_t step, std::string_view line) -> absl::Status {
    if (!files_.checkpoints.contains(step)) return absl::OkStatus();
    ASSIGN_OR_RETURN(lines_[step], OrDamaged(ParseLedgerLine(line)));
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const LedgerSurvey survey,
                   LedgerSurvey::Take(*files_.ledger, files_.ledger_size, keep));
  if (survey.broken) {
    return Damaged("step %d: its line breaks the hash chain of %s", survey.steps + 1,
                   run_.ledger().string());
  }
  torn_ = survey.torn;
  return steps_ = survey.steps;
}

absl::StatusOr<std::vector<int64_t>> Verification::CheckWeights() {
  const std::vector<int64_t>& checkpoints = files_.checkpoint_steps;
  const bool unborn = steps_ == 0 && absl::IsNotFound(files_.weights.status());
  if (checkpoints.empty()) {
    if (unborn) return Invalid("%s: has saved nothing yet", run_.folder.string());
    return Damaged("%s: has no checkpoint", run_.folder.string());
  }
  const std::string weights_sha256 = files_.weights.ok() ? Sha256({&*files_.weights, 1}) : "";
  for (size_t i = 0; i < checkpoints.size(); ++i) {
    const int64_t step = checkpoints[i];
    const std::string path = run_.checkpoint(step);
    if (step > steps_) return Damaged("%s: the ledger ends before it, at step %d", path, steps_);
    ASSIGN_OR_RETURN(const Checkpoint checkpoint, OrDamaged(files_.checkpoints.at(step)));
    if (checkpoint.step != step) return Damaged("%s: is of step %d", path, checkpoint.step);
    if (i + 2 >= checkpoints.size() && weights_sha256 == Sha256(checkpoint.WeightsFile()))
      weights_step_ = step;
    if (step == 0) {
      if (!start_is_gone_) RETURN_IF_ERROR(CheckStart(checkpoint));
      continue;
    }

    ASSIGN_OR_RETURN(const SavedState state,
                     Within(path, SavedState::Find(graph_, checkpoint.tensors)));
    if (const auto difference = state.DifferenceFrom(graph_, lines_[step])) {
      return Damaged("step %d: the %s in %s is not the ledger's", step, *difference, path);
    }
  }
  if (weights_step_ || unborn) return checkpoints;
  RETURN_IF_ERROR(OrDamaged(files_.weights).status());
  return Damaged("%s: is not the weights after step %d", run_.weights().string(),
                 checkpoints.back());
}

absl::Status Verification::CheckStart(const Checkpoint& stored) const {
  ASSIGN_OR_RETURN(Checkpoint start, StateAfter(0));
  start = WithoutFrozen(graph_, std::move(start));
  const std::string path = run_.checkpoint(0);
  for (const auto& [name, tensor] : start.tensors) {
    const auto like = stored.tensors.find(name);
    if (like == stored.tensors.end() || like->second.dtype != tensor.dtype ||
        like->second.shape != tensor.shape || like->second.bytes.view() != tensor.bytes.view()) {
      return Damaged("step 0: %s in %s is not what the job starts from", Quoted(name), path);
    }
  }
  if (stored.tensors.size() == start.tensors.size()) return absl::OkStatus();
  return Damaged("step 0: %s has tensors that the job has not", path);
}

absl::StatusOr<Checkpoint> Verification::StateAfter(int64_t step) const {
  std::optional<Checkpoint> stored;
  if (step > 0 || start_is_gone_) {
    ASSIGN_OR_RETURN(stored, OrDamaged(files_.checkpoints.at(step)));
  }
  // No ledger line vouches for the start, so it is made again.
  absl::StatusOr<Checkpoint> start =
      stored ? WithFrozen(graph_, *stored, nullptr) : StartOf(graph_);
  if (!absl::IsNotFound(start.status())) return start;
  return absl::NotFoundError(MessageOf(start.status()) +
                             "; if it has moved, put it beside job.json");
}

absl::StatusOr<Examples> Verification::BatchOf(int64_t step) const {
  const Path path = run_.batch(step);
  const auto file = files_.batches.find(path);
  if (file == files_.batches.end()) return SystemError(ENOENT, path.string());
  ASSIGN_OR_RETURN(const Bytes bytes, file->second);
  ASSIGN_OR_RETURN(const Safetensors batch, Within(path.string(), ParseSafetensors(bytes)));
  return Within(path.string(), Examples::CheckSubmitted(graph_, batch.tensors));
}

absl::StatusOr<int64_t> Verification::ChooseStart(int64_t step) const {
  if (step > steps_) return Invalid("--step: is %d, but the run ends at step %d", step, steps_);
  const std::vector<int64_t>& checkpoints = files_.checkpoint_steps;
  // Submitted batches are kept back to the oldest checkpoint.
  const int64_t earliest = graph_.names_data() && !start_is_gone_ ? 0 : checkpoints.front();
  if (step == 0) return earliest;
  if (step <= earliest && graph_.names_data())
    return Invalid("--step: steps up to %d need the folder %s, which has gone", earliest,
                   graph_.job.model().pretrained());
  if (step <= earliest)
    return Invalid("--step: the batches up to step %d are no longer kept", earliest);
  const auto later = std::ranges::lower_bound(checkpoints, step);
  return later == checkpoints.begin() ? 0 : *std::prev(later);
}

absl::StatusOr<Range> Verification::Replay(int64_t step,
                                           const std::function<void(int64_t)>& progress) {
  ASSIGN_OR_RETURN(const int64_t start, ChooseStart(step));
  const Range steps{start + 1, (step > 0 ? step : steps_) + 1};
  if (steps.empty()) return steps;
  ASSIGN_OR_RETURN(const Checkpoint state, StateAfter(start));
  RETURN_IF_ERROR(Within(run_.checkpoint(start).string(), HoldToJob(state, graph_.job)));
  ASSIGN_OR_RETURN(const auto replica, Replica::Create(graph_, *device_, *team_, state));
  DataFiles files;
  DataFiles::InUse in_use;
  std::optional<Sampler> sampler;
  if (graph_.names_data()) {
    ASSIGN_OR_RETURN(Examples examples,
                     files.OpenExamples(graph_, DataSet::kTraining, *team_, in_use));
    sampler.emplace(graph_.job, std::move(examples));
  }

  LonePeers peers(team_->size());
  LineReader& ledger = *files_.ledger;
  ledger.Rewind();
  for (; ledger.lines() + 1 < steps.end; ledger.Pop()) {
    ASSIGN_OR_RETURN(const auto line, ledger.Peek());
    if (!line) return Damaged("%s: has shrunk", run_.ledger().string());
    if (ledger.lines() < start) continue;

    std::optional<Examples> submitted;
    if (!sampler) {
      ASSIGN_OR_RETURN(submitted, OrDamaged(BatchOf(replica->step() + 1)));
    }
    ASSIGN_OR_RETURN(
        v1::StepResult result,
        replica->Step(sampler ? sampler->BatchOf(replica->step() + 1) : Batch::All(*submitted),
                      peers));
    if (submitted) result.set_batch_digest(DigestText(submitted->Digest()));
    if (!line->starts_with(LedgerText(result) + ",\"chain\"")) {
      ASSIGN_OR_RETURN(const v1::StepResult recorded, OrDamaged(ParseLedgerLine(*line)));
      const auto difference = StepDifference::Between(recorded, result);
      return Damaged("%s, when it is run again here",
                     difference
                         ? difference->Text()
                         : absl::StrFormat("step %d: its line has other fields", result.step()));
    }
    progress(result.step());
  }
  return steps;
}

}  // namespace samesum
