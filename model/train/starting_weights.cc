#include "model/train/starting_weights.h"

#include <utility>

#include "formats/io/sha256.h"
#include "formats/runs/job_file.h"
#include "model/families/families.h"
#include "model/train/initial_state.h"

namespace samesum {
namespace {

constexpr const char* kFileField = "initial_weights";

absl::StatusOr<Checkpoint> StateWith(const Graph& graph, const TensorsOrErrors& tensors) {
  ASSIGN_OR_RETURN(const Tensors parameters, ParametersAmong(graph, tensors));
  return InitialState(graph, parameters);
}

absl::StatusOr<Checkpoint> StateWith(const Graph& graph, const Tensors& tensors) {
  if (!graph.job.has_model()) return InitialState(graph, tensors);
  return StateWith(graph, TensorsOrErrors(tensors.begin(), tensors.end()));
}

absl::StatusOr<StartingWeights> FromFile(const Graph& graph, const PathGuard& guard) {
  const Path named = graph.job.initial_weights();
  ASSIGN_OR_RETURN(const Path path, guard ? guard(named) : named);
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(path));
  ASSIGN_OR_RETURN(const Bytes content, file.Content());
  std::string sha256 = Sha256(content.view());
  RETURN_IF_ERROR(Within(path.string(), CheckDigest(graph.job, kFileField, sha256)));
  const absl::StatusOr<Safetensors> given = ParseSafetensors(content);
  absl::StatusOr<Checkpoint> state = given.ok() ? StateWith(graph, given->tensors) : given.status();
  // A change explains whatever else was wrong.
  RETURN_IF_ERROR(file.CheckContentIsIntact());
  RETURN_IF_ERROR(Within(path.string(), state.status()));
  return StartingWeights{*std::move(state), kFileField, std::move(sha256)};
}

absl::StatusOr<StartingWeights> FromFolder(const Graph& graph, const PathGuard& guard) {
  ASSIGN_OR_RETURN(const auto folder,
                   PretrainedFolder::Find(graph.job.model().pretrained(), guard));
  ASSIGN_OR_RETURN(const PretrainedFolder::Weights weights, folder.ReadWeights());
  const std::string label = folder.path();
  RETURN_IF_ERROR(Within(label, CheckDigest(graph.job, kPretrainedField, weights.sha256)));
  absl::StatusOr<Checkpoint> state = StateWith(graph, weights.tensors);
  for (const UserFile& file : weights.files) RETURN_IF_ERROR(file.CheckContentIsIntact());
  RETURN_IF_ERROR(Within(label, state.status()));
  return StartingWeights{*std::move(state), kPretrainedField, weights.sha256};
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
                                                      const PathGuard& guard) {
  if (!graph.job.initial_weights().empty()) return Within(kFileField, FromFile(graph, guard));
  if (!sent && StartsFromPretrained(graph.job))
    return Within(kPretrainedField, FromFolder(graph, guard));
  ASSIGN_OR_RETURN(Checkpoint state, sent ? Within("weights", StateWith(graph, *sent))
                                          : InitialState(graph, std::nullopt));
  return StartingWeights{std::move(state)};
}

absl::StatusOr<Checkpoint> StartOf(const Graph& graph) {
  ASSIGN_OR_RETURN(StartingWeights start, StartingWeights::Read(graph, std::nullopt, nullptr));
  return std::move(start.state);
}

void StartFromFile(const Path& weights, v1::Job& job) {
  job.set_initial_weights(absolute(weights));
  job.mutable_sha256()->erase(kFileField);
}

}  // namespace samesum
