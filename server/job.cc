#include "server/job.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <random>

#include "base/out_of_memory.h"
#include "base/text.h"
#include "formats/proto_json.h"
#include "model/checks/provenance.h"

namespace samesum {

void Throughput::Add(int64_t rows, double seconds) {
  constexpr std::chrono::seconds kWindow(5);
  const Clock::time_point now = Clock::now();
  const auto began =
      now - std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  if (marks_.empty() || began - marks_.back().first > kWindow) marks_ = {{began, 0}};
  marks_.emplace_back(now, marks_.back().second + rows);
  while (now - marks_[1].first > kWindow) marks_.pop_front();
}

double Throughput::rows_per_second() const {
  if (marks_.empty()) return 0;
  const std::chrono::duration<double> time = marks_.back().first - marks_.front().first;
  return static_cast<double>(marks_.back().second - marks_.front().second) /
         std::max(time.count(), 1e-9);
}

bool Job::Stopped() const { return ending || (graph.names_data() && step >= last_step); }

bool Job::SaveIsDue() const {
  // This bounds the batches that lie on disk.
  constexpr int64_t kSubmittedStepsPerSave = 256;
  return !saving && !writing && saved_step < step &&
         (Stopped() || save_wanted > saved_step || Clock::now() - saved_at >= save_interval ||
          (!graph.names_data() && step - saved_step >= kSubmittedStepsPerSave));
}

v1::JobStatus::State Job::State(int workers) const {
  using Status = v1::JobStatus;
  if (intent.has_own_model()) {
    const bool heard =
        Clock::now() - last_turn < std::chrono::minutes(5) && last_turn != Clock::time_point();
    return ending.value_or(heard ? Status::RUNNING : Status::IDLE);
  }
  const bool under_way = ending != Status::NON_FINITE && granted > step;
  const bool busy = under_way || (Stopped() ? saved_step < step : step < last_step);
  if (ending && (!busy || workers == 0 || ended_alone || ending == Status::FAILED)) return *ending;
  if (busy) return workers > 0 ? Status::RUNNING : Status::WAITING;
  return graph.names_data() && last_step > 0 ? Status::FINISHED : Status::IDLE;
}

v1::JobStatus Job::Describe(int workers) const {
  v1::JobStatus status;
  status.set_state(State(workers));
  if (status.state() == ending) status.set_message(ValidUtf8(MessageOf(reason)));
  if (ending == v1::JobStatus::FAILED) status.set_error_code(static_cast<int>(reason.code()));
  status.set_job_id(id);
  status.set_name(intent.name());
  status.set_step(step);
  status.set_last_step(last_step);
  status.set_loss(loss);
  status.set_rows_per_second(throughput.rows_per_second());
  status.set_workers(granted ? workers : intent.own_model().ranks());
  status.set_saved_step(saved_step);
  status.set_weights_sha256(weights_sha256);
  status.set_skipped_steps(skipped_steps);
  if (source) *status.mutable_source() = *source;
  status.mutable_warnings()->Add(warnings.begin(), warnings.end());
  *status.mutable_checks() = findings.Describe();
  return status;
}

void Job::Warn(const std::string& warning) {
  constexpr size_t kMostWarnings = 16;
  const std::string text = ValidUtf8(warning);
  if (warnings.size() < kMostWarnings && std::ranges::count(warnings, text) == 0)
    warnings.push_back(text);
}

void Job::LoseBaseline(const absl::Status& why) {
  findings.baseline_error = ValidUtf8(MessageOf(why));
  Warn("the baseline is no longer compared: " + findings.baseline_error);
}

void Job::End(v1::JobStatus::State state, absl::Status why) {
  if (ending == v1::JobStatus::FAILED || (ending && state != v1::JobStatus::FAILED)) return;
  if (absl::IsResourceExhausted(why)) retry_as.emplace(ending, reason);
  ending = state;
  reason = retry_as && step > 0
               ? absl::ResourceExhaustedError(absl::StrFormat(
                     "%s; the run is whole up to step %d, and can go on once there is room",
                     MessageOf(why), step))
               : std::move(why);
  folder->Log("ended", {{"state", v1::JobStatus::State_Name(state)},
                        {"step", step},
                        {"message", MessageOf(reason)}});
}

void Job::Retry() {
  if (!retry_as) return;
  std::tie(ending, reason) = *std::exchange(retry_as, std::nullopt);
  ended_alone = ending.has_value();
}

absl::Status Job::StoreIntent(const v1::Intent& next) const {
  if (!keeps_intent) return absl::OkStatus();
  const Bytes text = Bytes::Own(MessageToJson(next, true) + "\n");
  return WriteFile(folder->files().intent(), {&text, 1});
}

absl::Status Job::CheckBelongs(const Checkpoint& checkpoint, const RunFiles& run,
                               const Ledger& ledger) const {
  absl::Status held = HoldToRun(checkpoint, graph, ledger);
  if (!absl::IsDataLoss(held)) return held;
  // Nothing tells which of the files is the stranger, so none may be removed.
  return absl::DataLossError(absl::StrFormat(
      "%s: is not of one run with the ledger and the job beside it: %s. Put back the run's own "
      "files, or remove this one to go on from the checkpoint before",
      run.checkpoint(checkpoint.step).string(), MessageOf(held)));
}

absl::StatusOr<Checkpoint> Job::LoadCheckpoint() const {
  return CatchOutOfMemory(kCoordinator, [&]() -> absl::StatusOr<Checkpoint> {
    ASSIGN_OR_RETURN(Checkpoint checkpoint, folder->LatestCheckpoint());
    RETURN_IF_ERROR(CheckBelongs(checkpoint, folder->files(), folder->ledger()));
    return checkpoint;
  });
}

void Job::NoteLatestCheckpoint(int64_t found) {
  if (found >= saved_step) return;
  Warn(absl::StrFormat("the checkpoint of step %d was damaged; going on from step %d", saved_step,
                       found));
  saved_step = found;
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
  std::ranges::sort(recent, std::greater(),
                    [](const Job* job) { return std::max(job->last_turn, job->created_at); });
  recent.resize(std::min(recent.size(), most));
  std::ranges::sort(recent, std::greater(), &Job::created_at);
  return recent;
}

bool IsOver(v1::JobStatus::State state) {
  return state != v1::JobStatus::IDLE && state != v1::JobStatus::WAITING &&
         state != v1::JobStatus::RUNNING;
}

}  // namespace samesum
