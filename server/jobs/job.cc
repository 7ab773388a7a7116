#include "server/jobs/job.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <random>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "formats/io/proto_json.h"
#include "model/checks/provenance.h"
#include "model/train/starting_weights.h"
#include "server/jobs/data_root.h"

namespace samesum {

Job::Job(JobDefinition definition, v1::Intent intent)
    : definition_(std::move(definition)), intent_(std::move(intent)) {
  findings_.baseline = intent_.baseline();
}

absl::Status Job::FollowBaseline(const RunFiles& run) {
  baseline_.emplace(run);
  if (findings_.HasLeftBaseline()) return absl::OkStatus();
  RETURN_IF_ERROR(baseline_->StartComparing(folder_->files()));
  CompareWithBaseline(*this);
  return absl::OkStatus();
}

void Job::LoseBaseline(const absl::Status& why) {
  findings_.baseline_error = ValidUtf8(MessageOf(why));
  Warn("the baseline is no longer compared: " + findings_.baseline_error);
}

void Job::RecallChecks(const v1::Summary& summary) {
  for (const std::string& warning : summary.warnings()) Warn(warning);
  findings_.RecallChecks(summary);
  statistics_.RecallRecoveries(summary);
}

bool Job::RecallProgress(const v1::Summary& summary) {
  progress_.StandAt(summary.step(), summary.step());
  checkpoints_.StartFrom(summary.step(), summary.weights_sha256());
  statistics_.RecallSteps(summary);
  return findings_.RecallNonFinite(graph(), summary);
}

absl::Status Job::StoreIntent(const v1::Intent& next) const {
  if (!definition_.keeps_intent) return absl::OkStatus();
  const Bytes text = Bytes::Own(MessageToJson(next, true) + "\n");
  return WriteFile(folder_->files().intent(), {&text, 1});
}

absl::Status Job::CheckBelongs(const Checkpoint& checkpoint, const RunFiles& run,
                               const Ledger& ledger) const {
  absl::Status held = HoldToRun(checkpoint, graph(), ledger);
  if (!absl::IsDataLoss(held)) return held;
  // Nothing tells which of the files is the stranger, so none may be removed.
  return absl::DataLossError(absl::StrFormat(
      "%s: is not of one run with the ledger and the job beside it: %s. Put back the run's own "
      "files, or remove this one to go on from the checkpoint before",
      run.checkpoint(checkpoint.step).string(), MessageOf(held)));
}

absl::StatusOr<Checkpoint> Job::LoadCheckpoint() const {
  return CatchOutOfMemory(kCoordinator, [&]() -> absl::StatusOr<Checkpoint> {
    ASSIGN_OR_RETURN(Checkpoint checkpoint, folder_->LatestCheckpoint());
    RETURN_IF_ERROR(CheckBelongs(checkpoint, folder_->files(), folder_->ledger()));
    return checkpoint;
  });
}

absl::StatusOr<Checkpoint> Job::LoadWholeState() const {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, LoadCheckpoint());
  return CatchOutOfMemory(kCoordinator, [&] {
    return WithFrozen(graph(), std::move(checkpoint),
                      GuardFor(definition_.data_root, folder_->files()), folder_->files().folder);
  });
}

void Job::RunTo(int64_t last_step) {
  intent_.set_last_step(last_step);
  progress_.RunTo(std::max({last_step, step(), replicas_.granted().value_or(0)}));
  folder_->Log("started", {{"step", step()}, {"last_step", last_step}});
}

void Job::Cancel() {
  End(v1::JobStatus::CANCELLED, absl::CancelledError("it was cancelled"));
  intent_.set_cancelled(true);
}

void Job::FinishOwnRun(const v1::Intent& finished) {
  intent_.set_finished(true);
  if (finished.has_divergence()) *intent_.mutable_divergence() = finished.divergence();
  RestoreOwnEnding();
  folder_->Log(finished.has_divergence() ? "diverged" : "ended",
               {{"step", step()}, {"message", finished.divergence().message()}});
}

bool Job::Stopped() const {
  return progress_.ending() || (graph().names_data() && step() >= progress_.last_step());
}

bool Job::SaveIsDue() const {
  // This bounds the batches that lie on disk.
  constexpr int64_t kSubmittedStepsPerSave = 256;
  return checkpoints_.CanSave(step()) &&
         (Stopped() || checkpoints_.IsWanted(save_interval_) ||
          (!graph().names_data() && step() - checkpoints_.saved_step() >= kSubmittedStepsPerSave));
}

bool Job::ValidationIsDue(int64_t step) const {
  const int every = graph().job.validate_every();
  const std::vector<v1::Evaluation>& done = statistics_.validations();
  return every > 0 && !progress_.ending() && step % every == 0 &&
         step > (done.empty() ? 0 : done.back().step());
}

v1::JobStatus::State Job::State(int workers) const {
  using Status = v1::JobStatus;
  const std::optional<Status::State> ending = progress_.ending();
  if (intent_.has_own_model()) {
    const bool heard = Clock::now() - turns_.last() < std::chrono::minutes(5) &&
                       turns_.last() != Clock::time_point();
    return ending.value_or(heard ? Status::RUNNING : Status::IDLE);
  }
  if (replicas_.lack_memory()) workers = 0;
  const bool under_way = ending != Status::NON_FINITE && replicas_.granted() > step();
  const bool busy =
      under_way || ValidationIsDue(step()) ||
      (Stopped() ? checkpoints_.saved_step() < step() : step() < progress_.last_step());
  if (ending && (!busy || workers == 0 || progress_.ended_alone() || progress_.failed()))
    return *ending;
  if (busy) return workers > 0 ? Status::RUNNING : Status::WAITING;
  return graph().names_data() && progress_.last_step() > 0 ? Status::FINISHED : Status::IDLE;
}

v1::JobStatus Job::Describe(int workers) const {
  const JobStatistics::Figures& figures = statistics_.figures();
  v1::JobStatus status;
  status.set_state(State(workers));
  if (status.state() == progress_.ending())
    status.set_message(ValidUtf8(MessageOf(progress_.reason())));
  if (progress_.failed()) status.set_error_code(static_cast<int>(progress_.reason().code()));
  status.set_job_id(id());
  status.set_name(intent_.name());
  status.set_step(step());
  status.set_last_step(progress_.last_step());
  status.set_loss(figures.loss);
  status.set_rows_per_second(statistics_.rows_per_second());
  status.set_tokens_per_second(statistics_.tokens_per_second());
  if (!statistics_.validations().empty())
    *status.mutable_validation() = statistics_.validations().back();
  status.set_workers(replicas_.granted() ? workers : intent_.own_model().ranks());
  status.set_sharding(replicas_.sharding());
  status.set_saved_step(checkpoints_.saved_step());
  status.set_weights_sha256(checkpoints_.weights_sha256());
  status.set_skipped_steps(figures.skipped_steps);
  if (figures.source) *status.mutable_source() = *figures.source;
  status.mutable_warnings()->Add(warnings_.begin(), warnings_.end());
  *status.mutable_checks() = findings_.Describe();
  return status;
}

v1::Summary Job::Summarize(const std::string& weights_sha256, bool saved) const {
  v1::Summary summary;
  summary.set_job_id(id());
  summary.set_saved(saved);
  summary.set_step(step());
  summary.set_weights_sha256(weights_sha256);
  summary.mutable_warnings()->Assign(warnings_.begin(), warnings_.end());
  statistics_.Summarize(summary);
  findings_.Summarize(summary);
  return summary;
}

void Job::CountStep(const v1::StepResult& step, const History::Bucket& bucket,
                    int64_t audited_grains) {
  statistics_.CountStep(step, graph().job.on_non_finite() == v1::Job::skip, bucket);
  if (step.has_source()) findings_.AddNonFinite(graph(), step);
  findings_.replica_steps += bucket.compared;
  findings_.shard_steps += replicas_.sharded() && intent_.audit() > 0 ? 1 : 0;
  findings_.audits += audited_grains;
}

void Job::NoteDivergence(v1::Divergence& divergence) {
  findings_.Add(divergence);
  if (divergence.repaired()) statistics_.CountRepair();
  // A shard's window may come late to a fault that stays.
  const bool maybe_late = replicas_.sharded() && divergence.repeated();
  Warn(divergence.message() + (!divergence.repaired() ? ""
                               : maybe_late
                                   ? ". The step is run again, but earlier ones may be wrong; "
                                     "check them with `samesum verify`"
                                   : ". The step is run again, so no bit of the run changes"));
  folder_->Log("diverged", {{"step", divergence.step()},
                            {"kind", v1::Divergence::Kind_Name(divergence.kind())},
                            {"tensor", divergence.tensor()},
                            {"worker", divergence.worker()},
                            {"elements", divergence.elements()},
                            {"max_ulps", divergence.max_ulps()},
                            {"message", divergence.message()}});
}

void Job::NoteDifference(v1::Divergence::Kind kind, const StepDifference& difference,
                         const std::string& other) {
  v1::Divergence divergence;
  divergence.set_step(difference.step);
  divergence.set_kind(kind);
  divergence.set_tensor(difference.first().name);
  divergence.set_message(absl::StrFormat("step %d: the %s differs from %s", difference.step,
                                         divergence.tensor(), other));
  NoteDivergence(divergence);
}

void Job::CompareWithBaseline(const Job& advanced) {
  if (!baseline_ || !baseline_->comparing()) return;
  if (&advanced != this && baseline_->run().folder != advanced.folder().files().folder) return;
  const Baseline::Outcome outcome = baseline_->Advance();
  findings_.baseline_steps = outcome.equal_steps;
  if (!outcome.read.ok()) LoseBaseline(outcome.read);
  if (outcome.difference)
    NoteDifference(v1::Divergence::baseline, *outcome.difference, "the baseline's");
}

void Job::NoteLatestCheckpoint(int64_t found) {
  if (found >= checkpoints_.saved_step()) return;
  Warn(absl::StrFormat("the checkpoint of step %d was damaged; going on from step %d",
                       checkpoints_.saved_step(), found));
  checkpoints_.FallBackTo(found);
}

void Job::NoteNewGroup() {
  replicas_.RequireLoad();
  replicas_.NoteLackOfMemory(false);
  checkpoints_.NoteRequestLost();
}

void Job::Warn(const std::string& warning) {
  constexpr size_t kMostWarnings = 16;
  const std::string text = ValidUtf8(warning);
  if (warnings_.size() < kMostWarnings && std::ranges::count(warnings_, text) == 0)
    warnings_.push_back(text);
}

void Job::WarnOfBatch(const std::string& warning) {
  if (!std::exchange(warned_of_batch_, true)) Warn(warning);
}

void Job::End(v1::JobStatus::State state, absl::Status why) {
  if (!progress_.End(state, std::move(why))) return;
  folder_->Log("ended", {{"state", v1::JobStatus::State_Name(state)},
                         {"step", step()},
                         {"message", MessageOf(progress_.reason())}});
}

void Job::Fail(const absl::Status& why) {
  End(v1::JobStatus::FAILED, why);
  replicas_.Discard();
  checkpoints_.NoteRequestLost();
}

void Job::RestoreOwnEnding() {
  if (intent_.has_divergence()) {
    v1::Divergence divergence = intent_.divergence();
    findings_.Add(divergence);
    progress_.RestoreEnding(v1::JobStatus::FAILED, absl::DataLossError(divergence.message()));
  } else if (intent_.finished()) {
    progress_.RestoreEnding(v1::JobStatus::FINISHED, absl::OkStatus());
  }
}

std::string NewJobId() {
  return absl::StrFormat("%s-%06x",
                         absl::FormatTime("%Y%m%d-%H%M%S", absl::Now(), absl::UTCTimeZone()),
                         std::random_device()() >> 8);
}

std::string StateName(v1::JobStatus::State state) {
  return absl::AsciiStrToLower(v1::JobStatus::State_Name(state));
}

std::vector<const Job*> MostRecent(const std::vector<std::shared_ptr<Job>>& jobs, size_t most) {
  std::vector<const Job*> recent(jobs.size());
  std::ranges::transform(jobs, recent.begin(), [](const auto& job) { return job.get(); });
  std::ranges::sort(recent, std::greater(), [](const Job* job) {
    return std::max(job->turns().last(), job->definition().created_at);
  });
  recent.resize(std::min(recent.size(), most));
  std::ranges::sort(recent, std::greater(),
                    [](const Job* job) { return job->definition().created_at; });
  return recent;
}

bool IsOver(v1::JobStatus::State state) {
  return state != v1::JobStatus::IDLE && state != v1::JobStatus::WAITING &&
         state != v1::JobStatus::RUNNING;
}

}  // namespace samesum
