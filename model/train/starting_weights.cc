#include "model/train/starting_weights.h"

#include <algorithm>
#include <utility>

#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "model/families/families.h"
#include "model/train/initial_state.h"
#include "model/train/saved_state.h"

namespace samesum {
namespace {

constexpr const char* kFileField = "initial_weights";

using Digests = std::map<std::string, std::string>;
// Gives the state whose frozen tensors a file leaves out.
using Base = absl::FunctionRef<absl::StatusOr<Checkpoint>()>;

// Picks the adapters' tensors, unless some of them are given.
std::function<bool(const Parameter&)> NewAdapters(const Graph& graph, const Tensors& given) {
  const auto is_given = [&](const Parameter& one) {
    return one.of_adapter && given.contains(one.name);
  };
  if (std::ranges::any_of(graph.parameters, is_given)) return nullptr;
  return &Parameter::of_adapter;
}

absl::StatusOr<Checkpoint> StateWith(const Graph& graph, Tensors tensors, Base base,
                                     const std::optional<Path>& spool_folder) {
  if (graph.job.has_model()) {
    ASSIGN_OR_RETURN(tensors,
                     ParametersAmong(graph, TensorsOrErrors(tensors.begin(), tensors.end())));
  }
  const auto given = [&](const Parameter& one) { return one.frozen && tensors.contains(one.name); };
  if (graph.has_frozen() && std::ranges::none_of(graph.parameters, given)) {
    ASSIGN_OR_RETURN(const Checkpoint state, base());
    const Tensors all = state.Weights();
    for (const Parameter& parameter : graph.parameters) {
      if (parameter.frozen) tensors[parameter.name] = all.at(parameter.name);
    }
  }
  return InitialState(graph, tensors, NewAdapters(graph, tensors), spool_folder);
}

absl::StatusOr<Checkpoint> FromFile(const Graph& graph, const Path& path, const v1::Job& expected,
                                    Base base, Digests& digests,
                                    const std::optional<Path>& spool_folder) {
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(path));
  ASSIGN_OR_RETURN(const Bytes content, file.Content());
  digests[kFileField] = Sha256({&content, 1});
  RETURN_IF_ERROR(Within(path.string(), CheckDigest(expected, kFileField, digests[kFileField])));
  const absl::StatusOr<Safetensors> given = ParseSafetensors(content);
  const absl::StatusOr<Checkpoint> state =
      given.ok() ? StateWith(graph, given->tensors, base, spool_folder) : given.status();
  // A change explains whatever else was wrong.
  RETURN_IF_ERROR(file.CheckContentIsIntact());
  if (state.ok() && given->metadata.contains(kFrozenKey) &&
      given->metadata.at(kFrozenKey) != FrozenDigest(graph, state->tensors)) {
    return Invalid(
        "%s: was trained beside other frozen tensors than this job has; use the job.json of its "
        "run",
        path.string());
  }
  return Within(path.string(), state);
}

absl::StatusOr<Checkpoint> FromFolder(const Graph& graph, const PathGuard& guard, Digests& digests,
                                      const std::optional<Path>& spool_folder) {
  ASSIGN_OR_RETURN(const auto folder,
                   PretrainedFolder::Find(graph.job.model().pretrained(), guard));
  ASSIGN_OR_RETURN(const PretrainedFolder::Weights weights, folder.ReadWeights());
  const std::string label = folder.path();
  RETURN_IF_ERROR(Within(label, CheckDigest(graph.job, kPretrainedField, weights.sha256)));
  digests[kPretrainedField] = weights.sha256;
  const absl::StatusOr<Tensors> given = ParametersAmong(graph, weights.tensors);
  const absl::StatusOr<Checkpoint> state =
      given.ok() ? InitialState(graph, *given, NewAdapters(graph, *given), spool_folder)
                 : given.status();
  for (const UserFile& file : weights.files) RETURN_IF_ERROR(file.CheckContentIsIntact());
  return Within(label, state);
}

}  // namespace

bool StartsFromSeed(const v1::Job& job) {
  return job.initial_weights().empty() && job.model().pretrained().empty();
}

bool StartsFromPretrained(const v1::Job& job) {
  return job.initial_weights().empty() && !job.model().pretrained().empty();
}

absl::StatusOr<StartingWeights> StartingWeights::Read(const Graph& graph,
                                                      const std::optional<Tensors>& sent,
                                                      const PathGuard& guard,
                                                      const std::optional<Path>& spool_folder) {
  StartingWeights start;
  const auto base = [&] {
    if (graph.job.model().pretrained().empty())
      return InitialState(graph, std::nullopt, nullptr, spool_folder);
    return Within(kPretrainedField, FromFolder(graph, guard, start.sha256, spool_folder));
  };
  if (const Path named = graph.job.initial_weights(); !named.empty()) {
    ASSIGN_OR_RETURN(const Path path, Within(kFileField, guard ? guard(named) : named));
    ASSIGN_OR_RETURN(start.state, Within(kFileField, FromFile(graph, path, graph.job, base,
                                                              start.sha256, spool_folder)));
  } else {
    ASSIGN_OR_RETURN(
        start.state,
        sent ? Within("weights", StateWith(graph, *sent, base, spool_folder)) : base());
  }
  return start;
}

absl::StatusOr<Checkpoint> StartOf(const Graph& graph) {
  ASSIGN_OR_RETURN(StartingWeights start, StartingWeights::Read(graph, std::nullopt, nullptr));
  return std::move(start.state);
}

absl::StatusOr<Checkpoint> StateWithWeights(const Graph& graph, const Path& weights) {
  const auto start = [&] { return StartOf(graph); };
  Digests unwanted;
  return weights.empty() ? start() : FromFile(graph, weights, {}, start, unwanted, std::nullopt);
}

bool StartsWith(Graph job, const Tensors& weights, const PathGuard& guard,
                absl::FunctionRef<bool(const Parameter&)> picked) {
  job.job.clear_initial_weights();
  const absl::StatusOr<StartingWeights> start = StartingWeights::Read(job, std::nullopt, guard);
  if (!start.ok()) return false;
  const Tensors own = start->state.Weights();
  return std::ranges::all_of(job.parameters, [&](const Parameter& one) {
    return !picked(one) || (weights.contains(one.name) &&
                            weights.at(one.name).bytes.view() == own.at(one.name).bytes.view());
  });
}

Checkpoint WithoutFrozen(const Graph& graph, Checkpoint checkpoint) {
  checkpoint.frozen = FrozenDigest(graph, checkpoint.tensors);
  for (const Parameter& parameter : graph.parameters) {
    if (parameter.frozen) checkpoint.tensors.erase(std::string(kWeightsPrefix) + parameter.name);
  }
  return checkpoint;
}

absl::StatusOr<Checkpoint> WithFrozen(const Graph& graph, Checkpoint checkpoint,
                                      const PathGuard& guard,
                                      const std::optional<Path>& spool_folder) {
  if (!graph.has_frozen()) return checkpoint;
  ASSIGN_OR_RETURN(StartingWeights start,
                   Within("the frozen tensors",
                          StartingWeights::Read(graph, std::nullopt, guard, spool_folder)));
  for (const Parameter& parameter : graph.parameters) {
    if (parameter.frozen)
      checkpoint.tensors.insert(
          start.state.tensors.extract(std::string(kWeightsPrefix) + parameter.name));
  }
  return checkpoint;
}

}  // namespace samesum
