#include "server/recorder.h"

#include <algorithm>

#include "model/checks/non_finite.h"

namespace samesum {
namespace {

void NoteDivergence(Job& job, v1::Divergence& divergence) {
  job.findings.Add(divergence);
  job.Warn(divergence.message() +
           (divergence.repaired() ? ". The step is run again, so no bit of the run changes" : ""));
  job.folder->Log("diverged", {{"step", divergence.step()},
                               {"kind", v1::Divergence::Kind_Name(divergence.kind())},
                               {"tensor", divergence.tensor()},
                               {"worker", divergence.worker()},
                               {"elements", divergence.elements()},
                               {"max_ulps", divergence.max_ulps()},
                               {"message", divergence.message()}});
}

void NoteDifference(Job& job, v1::Divergence::Kind kind, const StepDifference& difference,
                    const std::string& context) {
  v1::Divergence divergence;
  divergence.set_step(difference.step);
  divergence.set_kind(kind);
  divergence.set_tensor(difference.first().name);
  divergence.set_message(absl::StrFormat("step %d: the %s differs from %s", difference.step,
                                         divergence.tensor(), context));
  NoteDivergence(job, divergence);
}

// Step `index` of the report, which the ledger has just got.
void NoteStep(Job& job, const Crew& crew, const v1::Report& report, int index) {
  const v1::StepResult& step = report.steps(index);
  const v1::Report::Audits audits =
      index < report.audits_size() ? report.audits(index) : v1::Report::Audits();
  const double rows = static_cast<double>(report.rows()) / report.steps_size();
  const History::Bucket bucket{.compared = crew.members().size() > 1 ? 1 : 0,
                               .rows = rows,
                               .seconds = rows / job.throughput.rows_per_second(),
                               .audited_workers = audits.workers()};
  CountStep(job, step, bucket);
  constexpr int kMostWarnings = 5;
  if (step.has_source() && job.skipped_steps > 0 && job.skipped_steps <= kMostWarnings) {
    const std::string text = NonFiniteText(step.step(), step.source());
    job.Warn(text);
    job.folder->Log("skipped", {{"step", step.step()}, {"message", text}});
  }
  job.findings.replica_steps += bucket.compared;
  job.findings.audits += audits.grains();
}

}  // namespace

void RecordDivergences(Job& job, const Crew& crew, const v1::Report& report, const Log& log) {
  constexpr int kMostFaults = 2;
  for (v1::Divergence divergence : report.divergences()) {
    if (!v1::Divergence::Kind_IsValid(divergence.kind())) continue;
    Member* const wrong =
        divergence.has_rank() && static_cast<size_t>(divergence.rank()) < crew.members().size()
            ? crew.members()[divergence.rank()].get()
            : nullptr;
    if (wrong != nullptr) divergence.set_worker(wrong->process.name());
    NoteDivergence(job, divergence);
    log(absl::StrFormat("job %s, %s", job.id, divergence.message()));
    if (divergence.repaired()) ++job.repairs;
    if (wrong == nullptr) continue;

    wrong->faults += divergence.repeated() ? kMostFaults : 1;
    if (wrong->faults < kMostFaults || !wrong->dismissal.ok()) continue;
    wrong->Dismiss(absl::DataLossError(
        "it no longer uses this worker, which has computed wrongly twice; the last time at " +
        divergence.message()));
    const std::string text =
        "worker " + divergence.worker() + " has been wrong twice, and is no longer used";
    job.Warn(text);
    job.folder->Log("dismissed", {{"worker", divergence.worker()}, {"message", text}});
  }
}

absl::Status RecordSteps(BoardLock& lock, Job& job, const Crew& crew, const v1::Report& report) {
  const v1::StepResult& last = *report.steps().rbegin();
  const int64_t reported = *job.reported;
  if (last.step() <= reported) return absl::OkStatus();  // Another replica has told of them.
  job.reported = last.step();
  // Steps that the ledger has are held to their lines.
  int64_t recorded = job.step;
  std::optional<StepDifference> difference;
  const absl::Status written = Unlocked(lock, [&]() -> absl::Status {
    Ledger& ledger = job.folder->ledger();
    for (const v1::StepResult& step : report.steps()) {
      if (step.step() <= reported) continue;
      if (step.step() > recorded + 1)
        return absl::InternalError(absl::StrFormat("step %d came after %d", step.step(), recorded));
      if (step.step() == recorded + 1) {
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

  job.throughput.Add(report.rows(), report.seconds());
  if (recorded > job.step) job.history.NoteCrew(crew.Names(), crew.WorkersByRank());
  for (int i = 0; i < report.steps_size(); ++i) {
    if (const int64_t step = report.steps(i).step(); step > job.step && step <= recorded)
      NoteStep(job, crew, report, i);
  }
  job.step = recorded;
  if (difference)
    NoteDifference(job, v1::Divergence::ledger, *difference,
                   "its ledger line, now that it was run again");
  RETURN_IF_ERROR(written);

  job.interruptions = 0;
  job.seconds_per_step = std::max(report.seconds() / report.steps_size(), 1e-6);
  job.rows += report.rows();
  const v1::Report::Activity& activity = report.activity();
  const std::array seconds = {activity.compute_seconds(), activity.reduce_seconds(),
                              activity.update_seconds(), activity.agree_seconds()};
  std::ranges::transform(job.phase_seconds, seconds, job.phase_seconds.begin(), std::plus());
  if (report.has_gradient_norm()) job.gradient_norm = report.gradient_norm();
  if (last.has_source() && job.graph.job.on_non_finite() == v1::Job::stop) {
    if (job.granted) job.granted = last.step();  // The workers ignore the rest.
    job.End(v1::JobStatus::NON_FINITE,
            absl::AbortedError(NonFiniteText(last.step(), last.source())));
  }
  return absl::OkStatus();
}

void CountStep(Job& job, const v1::StepResult& step, History::Bucket bucket) {
  bucket.steps = 1;
  if (step.has_source()) {
    bucket.non_finite = 1;
    job.source = step.source();
    job.findings.AddNonFinite(job.graph, step);
    if (job.graph.job.on_non_finite() == v1::Job::skip) ++job.skipped_steps;
  } else {
    bucket.loss_sum = bucket.lowest_loss = bucket.highest_loss = step.loss();
  }
  job.loss = step.loss();
  job.history.Add(bucket);
}

void NoteSaved(Job& job, int64_t step, const std::string& weights_sha256) {
  job.saved_step = step;
  job.saved_at = Clock::now();
  job.weights_sha256 = weights_sha256;
  job.folder->Log("saved", {{"step", step}});
}

std::string NonFiniteText(int64_t step, const v1::NonFiniteSource& source) {
  return absl::StrFormat("step %d is not finite, and was not applied: %s", step,
                         SourceText(source));
}

void CompareWithBaseline(Job& job) {
  const absl::Status read = job.comparison->Advance();
  job.findings.baseline_steps = job.comparison->equal_steps();
  if (!read.ok()) job.LoseBaseline(read);
  if (const auto& difference = job.comparison->difference())
    NoteDifference(job, v1::Divergence::baseline, *difference, "the baseline's");
  if (!read.ok() || job.comparison->difference()) job.comparison.reset();
}

void CompareWithBaselines(const Job& job, const std::vector<std::shared_ptr<Job>>& jobs) {
  // The lock stays held, so that nobody sees a job end before its last steps are compared.
  for (const auto& other : jobs) {
    if (other->comparison &&
        (other.get() == &job || other->baseline->folder == job.folder->files().folder)) {
      CompareWithBaseline(*other);
    }
  }
}

}  // namespace samesum
