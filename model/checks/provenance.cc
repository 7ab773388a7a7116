#include "model/checks/provenance.h"

#include <absl/strings/str_join.h>

#include "formats/io/proto_json.h"
#include "formats/runs/comparison.h"
#include "model/train/initial_state.h"
#include "model/train/saved_state.h"
#include "model/train/starting_weights.h"

namespace samesum {
namespace {

v1::Job WhatDecidesBits(v1::Job job) {
  job.clear_epochs();
  job.clear_validate_every();
  job.clear_recompute();
  if (job.has_model()) job.mutable_model()->clear_end_tokens();
  return job;
}

absl::Status HoldToSeed(const Checkpoint& checkpoint, const Graph& graph) {
  ASSIGN_OR_RETURN(const Checkpoint start, InitialState(graph, std::nullopt));
  for (const Checkpoint saved = WithoutFrozen(graph, start);
       const auto& [name, tensor] : saved.tensors) {
    const auto like = checkpoint.tensors.find(name);
    if (like == checkpoint.tensors.end() || like->second.bytes.view() != tensor.bytes.view())
      return absl::DataLossError(Quoted(name) + " is not what the job starts from");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ChangesSince(const v1::Job& earlier, const v1::Job& job) {
  ASSIGN_OR_RETURN(Graph with_defaults, Graph::Build(earlier));
  ASSIGN_OR_RETURN(const std::vector<std::string> differences,
                   JobDifferences(WhatDecidesBits(job), WhatDecidesBits(with_defaults.job)));
  return absl::StrJoin(differences, "; ");
}

std::string JobForCheckpoint(const v1::Job& job) {
  constexpr size_t kLongest = 256 << 10;
  const std::string text = MessageToJson(job, false);
  return text.size() <= kLongest ? text : "";
}

absl::Status HoldToJob(const Checkpoint& checkpoint, const v1::Job& job) {
  if (checkpoint.job.empty()) return absl::OkStatus();
  v1::Job own;
  RETURN_IF_ERROR(ParseMessage(checkpoint.job, own));
  ASSIGN_OR_RETURN(const std::string changes, ChangesSince(own, job));
  return changes.empty() ? absl::OkStatus()
                         : absl::DataLossError("it was saved for another job: " + changes);
}

absl::Status HoldToLedger(const Checkpoint& checkpoint, const Graph& graph, const Ledger& ledger) {
  const absl::StatusOr<SavedState> state = SavedState::Find(graph, checkpoint.tensors);
  if (!state.ok()) return absl::DataLossError(state.status().message());
  if (checkpoint.step == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto lines, ledger.Read({checkpoint.step, checkpoint.step + 1}));
  const std::optional<std::string> difference = state->DifferenceFrom(graph, lines[0]);
  return difference ? absl::DataLossError("the " + *difference + " is not the ledger's")
                    : absl::OkStatus();
}

absl::Status HoldToRun(const Checkpoint& checkpoint, const Graph& graph, const Ledger& ledger) {
  RETURN_IF_ERROR(HoldToJob(checkpoint, graph.job));
  RETURN_IF_ERROR(HoldToLedger(checkpoint, graph, ledger));
  const bool vouched_for = checkpoint.step > 0 || !checkpoint.job.empty();
  return vouched_for || !StartsFromSeed(graph.job) ? absl::OkStatus()
                                                   : HoldToSeed(checkpoint, graph);
}

}  // namespace samesum
