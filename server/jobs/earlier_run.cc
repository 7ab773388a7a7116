#include "server/jobs/earlier_run.h"

#include "formats/runs/comparison.h"
#include "formats/runs/job_file.h"
#include "model/checks/provenance.h"
#include "model/families/adapters.h"
#include "model/train/starting_weights.h"
#include "server/jobs/data_root.h"

namespace samesum {
namespace {

absl::StatusOr<Checkpoint> LatestCheckpointIn(const RunFiles& run,
                                              std::vector<std::string>& warnings) {
  const std::vector<int64_t> saved = run.CheckpointSteps();
  if (saved.empty()) return Invalid("%s: has no checkpoint", run.folder.string());
  ASSIGN_OR_RETURN(const std::vector<v1::StepResult> lines, SampleLedger(run, 1));
  if (!lines.empty() && lines.back().step() > saved.back()) {
    warnings.push_back(
        absl::StrFormat("start_from: the run is at step %d, but its latest weights follow step %d",
                        lines.back().step(), saved.back()));
  }
  return ReadCheckpoint(run.checkpoint(saved.back()));
}

bool HaveTheSameAdapters(const Graph& a, const Graph& b) {
  const auto facts_in = [](const Graph& graph) {
    return [&](const Adapter& one) {
      return std::tie(graph.parameters[one.a].name, graph.parameters[one.a].shape, one.scale);
    };
  };
  return std::ranges::equal(a.adapters, b.adapters, {}, facts_in(a), facts_in(b));
}

}  // namespace

absl::StatusOr<Tensors> WeightsToStartFrom(const std::string& name, const JobDefinition& job,
                                           ClusterState& cluster,
                                           const ClusterState::GaveUp& gave_up,
                                           std::vector<std::string>& warnings) {
  ASSIGN_OR_RETURN(const RunFiles run, FindRun(name, job.data_root, cluster));
  ASSIGN_OR_RETURN(const v1::Job spec, ReadStoredJob(run));
  ASSIGN_OR_RETURN(const Graph graph, Within(run.job().string(), Graph::Build(spec)));
  const absl::StatusOr<std::shared_ptr<Job>> open = cluster.Find(name);
  ASSIGN_OR_RETURN(Checkpoint state, open.ok() ? cluster.AwaitCheckpoint(**open, gave_up)
                                               : LatestCheckpointIn(run, warnings));
  RETURN_IF_ERROR(Within(run.checkpoint(state.step).string(), HoldToJob(state, graph.job)));
  ASSIGN_OR_RETURN(state, JoinWeights(std::move(state)));
  ASSIGN_OR_RETURN(state, WithFrozen(graph, std::move(state), GuardFor(job.data_root, run)));
  if (graph.job.model().config_json() != job.graph.job.model().config_json())
    warnings.emplace_back("start_from: that run's model has another config.json");

  Tensors weights = std::exchange(state, {}).Weights();
  if (!HaveTheSameAdapters(graph, job.graph)) weights = Merged(graph, std::move(weights));
  if (job.graph.has_frozen() &&
      StartsWith(job.graph, weights, GuardFor(job.data_root, {}), &Parameter::frozen)) {
    for (const Parameter& parameter : job.graph.parameters) {
      if (parameter.frozen) weights.erase(parameter.name);
    }
  }
  return weights;
}

}  // namespace samesum
