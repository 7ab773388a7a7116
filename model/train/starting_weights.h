// Where a job starts: from its `initial_weights`, else from weights that were sent with it, else
// from its `model.pretrained`, else from its seed. The first two may leave out all frozen tensors,
// as a run's own files do, and those then come from the next in line.

#ifndef SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_
#define SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_

#include <map>
#include <optional>
#include <string>

#include "formats/hub/pretrained_folder.h"
#include "formats/runs/checkpoint.h"
#include "model/graph/graph.h"

namespace samesum {

// For a job to which nothing was sent.
bool StartsFromSeed(const v1::Job& job);
bool StartsFromPretrained(const v1::Job& job);

struct StartingWeights {
  // What it reads must have the digest that the job has for it, if any. An error starts with the
  // field and the path, and is a NotFound only if that file or folder is not there.
  // See InitialState for `spool_folder`.
  static absl::StatusOr<StartingWeights> Read(
      const Graph& graph, const std::optional<Tensors>& sent, const PathGuard& guard,
      const std::optional<Path>& spool_folder = std::nullopt);

  Checkpoint state;  // Of step 0.
  // Of what was read, by the field that names it.
  std::map<std::string, std::string> sha256;
};

// The same for those who may read any file.
absl::StatusOr<Checkpoint> StartOf(const Graph& graph);

// The state of step 0 with the weights of that safetensors file, or without one, StartOf.
absl::StatusOr<Checkpoint> StateWithWeights(const Graph& graph, const Path& weights);

// Whether the `weights` that `picked` picks are what `job` would start with, if it had no
// initial_weights.
bool StartsWith(Graph job, const Tensors& weights, const PathGuard& guard,
                absl::FunctionRef<bool(const Parameter&)> picked);

// As a run stores it.
Checkpoint WithoutFrozen(const Graph& graph, Checkpoint checkpoint);
// The reverse, from the job's start.
absl::StatusOr<Checkpoint> WithFrozen(const Graph& graph, Checkpoint checkpoint,
                                      const PathGuard& guard,
                                      const std::optional<Path>& spool_folder = std::nullopt);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_
