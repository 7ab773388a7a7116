#include "server/jobs/own_runs.h"

#include "formats/runs/step_log.h"
#include "server/jobs/job_setup.h"
#include "server/jobs/recorder.h"
#include "server/jobs/summary.h"

namespace samesum {
namespace {

absl::Status CheckOwnModel(const v1::OwnModel& model) {
  constexpr int kMostParameters = 16384;
  constexpr int kMostRanks = 65536;
  constexpr size_t kLongestParameterName = 512;
  if (model.parameters_size() > kMostParameters)
    return Invalid("model.parameters: has %d; the limit is %d", model.parameters_size(),
                   kMostParameters);
  for (const std::string& name : model.parameters()) {
    if (name.size() > kLongestParameterName)
      return Invalid("model.parameters: %s has more than %d bytes", Quoted(name),
                     kLongestParameterName);
  }
  if (model.ranks() < 1 || model.ranks() > kMostRanks)
    return Invalid("model.ranks: must be from 1 to %d, not %d", kMostRanks, model.ranks());
  if (model.batch_size() < 1 || model.grain() < 1)
    return Invalid("model.batch_size and model.grain: must be at least 1");
  return absl::OkStatus();
}

void CountOwnStep(Job& job, const v1::StepResult& step, double rows) {
  const int64_t compared = job.intent().own_model().compared() ? 1 : 0;
  job.CountStep(step, {.compared = compared,
                       .rows = rows,
                       .seconds = rows > 0 ? rows / job.statistics().rows_per_second() : 0});
  job.progress().StandAt(step.step(), step.step());
  job.checkpoints().StartFrom(step.step(), "");
}

}  // namespace

absl::StatusOr<Graph> GraphOfOwnModel(const v1::OwnModel& model) {
  RETURN_IF_ERROR(CheckOwnModel(model));
  Graph graph{.nodes = {Node()}};
  graph.job.set_batch_size(model.batch_size());
  graph.job.set_grain(model.grain());
  for (const std::string& name : model.parameters()) {
    graph.nodes.emplace_back().name = name;
    graph.parameters.push_back({.name = name});
  }
  return graph;
}

absl::Status OpenOwnRun(Job& job, const Path& folder) {
  const v1::OwnModel& model = job.intent().own_model();
  std::vector<std::string> names(model.ranks());
  for (int rank = 0; rank < model.ranks(); ++rank) names[rank] = absl::StrFormat("rank %d", rank);
  job.statistics().NoteGroup(std::move(names), std::vector(model.ranks(), 1));
  ASSIGN_OR_RETURN(auto opened, RunFolder::OpenLedgerAlone(folder, [&](const v1::StepResult& step) {
                     CountOwnStep(job, step, 0);
                   }));
  job.AttachFolder(std::move(opened));
  job.RestoreOwnEnding();
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Job>> SetUpOwnRun(const v1::StepsReport& report,
                                                 const ServerOptions& options) {
  if (options.only_run) return absl::FailedPreconditionError("this coordinator serves one job");
  v1::CreateJobRequest request;
  request.set_name(report.name());
  request.set_request_id(report.request_id());
  ASSIGN_OR_RETURN(v1::Intent intent, IntentOf(request));
  *intent.mutable_own_model() = report.model();
  JobDefinition definition{.id = NewJobId(), .keeps_intent = true};
  ASSIGN_OR_RETURN(definition.graph, GraphOfOwnModel(report.model()));
  auto job = std::make_shared<Job>(std::move(definition), std::move(intent));
  const Path folder = options.state / job->id();
  absl::Status stored = OpenOwnRun(*job, folder);
  if (stored.ok()) stored = job->StoreIntent(job->intent());
  if (!stored.ok()) RemoveRunFolder(folder);
  RETURN_IF_ERROR(stored);
  job->folder().Log("created", {{"job_id", job->id()}, {"name", report.name()}});
  return job;
}

absl::Status RecordOwnSteps(ClusterState& cluster, Job& job, const v1::StepsReport& report) {
  const auto alone = job.LockIntent();
  if (!job.intent().has_own_model())
    return absl::AlreadyExistsError("request_id: is that of a job");
  if (job.intent().finished() && report.last()) return absl::OkStatus();
  if (job.intent().finished() || job.intent().cancelled())
    return absl::FailedPreconditionError(absl::StrFormat("job %s has ended", job.id()));
  if (!v1::Divergence::Kind_IsValid(report.divergence().kind()))
    return Invalid("divergence.kind: %d is unknown", report.divergence().kind());
  if (report.rows() < 0 || !(report.seconds() >= 0 && report.seconds() < 1e9))
    return Invalid("rows and seconds: must be finite and not negative");

  const RunFiles& files = job.folder().files();
  RETURN_IF_ERROR(Within("environment", WriteStepLines<EnvironmentLine>(
                                            files.environment(), report.environment().offset(),
                                            report.environment().lines())));
  RETURN_IF_ERROR(
      Within("scalars", WriteStepLines<ScalarsLine>(files.scalars(), report.scalars().offset(),
                                                    report.scalars().lines())));

  // Only this function moves the job's step, so it may read that without the cluster's lock.
  std::vector<v1::StepResult> steps;
  absl::Status written = [&]() -> absl::Status {
    for (const std::string& line : report.lines()) {
      ASSIGN_OR_RETURN(v1::StepResult step, Within("lines", ParseLedgerLine(line)));
      if (step.step() <= job.step()) continue;
      RETURN_IF_ERROR(job.folder().ledger().AppendLine(line, job.step() + std::ssize(steps) + 1));
      steps.push_back(std::move(step));
    }
    return absl::OkStatus();
  }();
  v1::Intent finished;
  if (written.ok() && report.last()) {
    finished = job.intent();
    finished.set_finished(true);
    if (report.has_divergence()) *finished.mutable_divergence() = report.divergence();
    written = job.folder().ledger().Sync();
    if (const Bytes text(report.final_digests(), nullptr); written.ok() && text.size() > 0)
      written = WriteFile(files.final_digests(), {&text, 1});
    if (written.ok()) written = job.StoreIntent(finished);
  }

  std::optional<v1::Summary> summary;
  cluster.Change([&](const ClusterState::View& view) {
    job.turns().NoteTurn(/*query=*/false);
    if (!steps.empty()) {
      job.statistics().CountRows(report.rows());
      job.statistics().TimeRows(report.rows(), report.seconds());
      const double rows = static_cast<double>(report.rows()) / report.lines_size();
      for (const v1::StepResult& step : steps) CountOwnStep(job, step, rows);
      CompareWithBaselines(job, view.jobs);
    }
    if (!written.ok() || !report.last()) return;
    job.FinishOwnRun(finished);
    summary = job.Summarize("", /*saved=*/true);
  });
  if (summary) StoreSummary(job, *std::move(summary));
  return written;
}

}  // namespace samesum
