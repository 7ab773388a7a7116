#include "server/jobs/recorder.h"

#include "formats/arrays/safetensors.h"
#include "formats/runs/validation_log.h"
#include "model/checks/non_finite.h"

namespace samesum {
namespace {

// Step `index` of the report, which the ledger has just got.
void NoteStep(Job& job, const ProcessGroup& group, const v1::Report& report, int index) {
  const v1::StepResult& step = report.steps(index);
  const v1::Report::Audits audits =
      index < report.audits_size() ? report.audits(index) : v1::Report::Audits();
  const double rows = static_cast<double>(report.rows()) / report.steps_size();
  const History::Bucket bucket{
      .compared = group.connections().size() > 1 && !job.replicas().sharded() ? 1 : 0,
      .rows = rows,
      .seconds = rows / job.statistics().rows_per_second(),
      .audited_workers = audits.workers()};
  job.CountStep(step, bucket, audits.grains());
  constexpr int kMostWarnings = 5;
  const int64_t skipped = job.statistics().figures().skipped_steps;
  if (step.has_source() && skipped > 0 && skipped <= kMostWarnings) {
    const std::string text = NonFiniteText(step.step(), step.source());
    job.Warn(text);
    job.folder().Log("skipped", {{"step", step.step()}, {"message", text}});
  }
}

}  // namespace

void RecordDivergences(Job& job, const ProcessGroup& group, const v1::Report& report,
                       const Log& log) {
  constexpr int kMostFaults = 2;
  for (v1::Divergence divergence : report.divergences()) {
    if (!v1::Divergence::Kind_IsValid(divergence.kind())) continue;
    WorkerConnection* const wrong =
        divergence.has_rank() && static_cast<size_t>(divergence.rank()) < group.connections().size()
            ? group.connections()[divergence.rank()].get()
            : nullptr;
    if (wrong != nullptr) divergence.set_worker(wrong->process.name());
    job.NoteDivergence(divergence);
    log(absl::StrFormat("job %s, %s", job.id(), divergence.message()));
    if (wrong == nullptr) continue;

    wrong->faults += divergence.repeated() ? kMostFaults : 1;
    if (wrong->faults < kMostFaults || !wrong->dismissal.ok()) continue;
    wrong->Dismiss(absl::DataLossError(
        "it no longer uses this worker, which has computed wrongly twice; the last time at " +
        divergence.message()));
    const std::string text =
        "worker " + divergence.worker() + " has been wrong twice, and is no longer used";
    job.Warn(text);
    job.folder().Log("dismissed", {{"worker", divergence.worker()}, {"message", text}});
  }
}

absl::Status RecordSteps(ClusterLock& lock, Job& job, const ProcessGroup& group,
                         const Reply& reply) {
  const v1::Report& report = reply.report;
  const v1::StepResult& last = *report.steps().rbegin();
  const int64_t reported = *job.replicas().reported();
  if (last.step() <= reported) return absl::OkStatus();  // Another replica has told of them.
  job.replicas().NoteReached(last.step());
  // Steps that the ledger has are held to their lines.
  int64_t recorded = job.step();
  std::optional<StepDifference> difference;
  const absl::Status written = Unlocked(lock, [&]() -> absl::Status {
    Ledger& ledger = job.folder().ledger();
    for (const v1::StepResult& step : report.steps()) {
      if (step.step() <= reported) continue;
      if (step.step() > recorded + 1)
        return absl::InternalError(absl::StrFormat("step %d came after %d", step.step(), recorded));
      if (step.step() == recorded + 1) {
        // First, so that a step that is repeated finds them.
        if (!reply.tensors.empty())
          RETURN_IF_ERROR(WriteFile(job.folder().files().log_probs(step.step()),
                                    SerializeSafetensors({reply.tensors})));
        RETURN_IF_ERROR(ledger.Append(step));
        ++recorded;
        continue;
      }
      ASSIGN_OR_RETURN(const auto lines, ledger.Read({step.step(), step.step() + 1}));
      if (LedgerText(lines[0]) == LedgerText(step)) continue;
      difference = StepDifference::Between(lines[0], step);
      return absl::DataLossError(
          absl::StrFormat("step %d was run again, and differs from its ledger line", step.step()));
    }
    return absl::OkStatus();
  });

  job.statistics().TimeRows(report.rows(), report.seconds());
  if (recorded > job.step()) job.statistics().NoteGroup(group.Names(), group.WorkersByRank());
  for (int i = 0; i < report.steps_size(); ++i) {
    if (const int64_t step = report.steps(i).step(); step > job.step() && step <= recorded)
      NoteStep(job, group, report, i);
  }
  job.progress().NoteRecorded(recorded);
  if (difference)
    job.NoteDifference(v1::Divergence::ledger, *difference,
                       "its ledger line, now that it was run again");
  RETURN_IF_ERROR(written);

  job.turns().NoteStepsTaken(report.steps_size(), report.seconds());
  job.statistics().CountWork(report);
  if (last.has_source() && job.graph().job.on_non_finite() == v1::Job::stop) {
    job.replicas().NoteStoppedAt(last.step());
    job.End(v1::JobStatus::NON_FINITE,
            absl::AbortedError(NonFiniteText(last.step(), last.source())));
  }
  return absl::OkStatus();
}

absl::Status RecordValidation(ClusterLock& lock, Job& job, const v1::Evaluation& evaluation) {
  if (!job.ValidationIsDue(evaluation.step())) return absl::OkStatus();  // It has ended meanwhile.
  RETURN_IF_ERROR(
      Unlocked(lock, [&] { return AppendValidation(job.folder().files(), evaluation); }));
  job.statistics().AddValidation(evaluation);
  return absl::OkStatus();
}

std::string NonFiniteText(int64_t step, const v1::NonFiniteSource& source) {
  return absl::StrFormat("step %d is not finite, and was not applied: %s", step,
                         SourceText(source));
}

void CompareWithBaselines(const Job& job, const std::vector<std::shared_ptr<Job>>& jobs) {
  // The lock stays held, so that nobody sees a job end before its last steps are compared.
  for (const auto& other : jobs) other->CompareWithBaseline(job);
}

}  // namespace samesum
