// Where a job starts: from its `initial_weights`, else from weights that were sent with it, else
// from its `model.pretrained`, else from its seed.

#ifndef SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_
#define SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_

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
  static absl::StatusOr<StartingWeights> Read(const Graph& graph,
                                              const std::optional<Tensors>& sent,
                                              const PathGuard& guard);

  Checkpoint state;  // Of step 0.
  // The field that names what was read, and the digest of that. Empty if nothing was.
  std::string field;
  std::string sha256;
};

// The same for those who may read any file.
absl::StatusOr<Checkpoint> StartOf(const Graph& graph);

// Has `job` start from that safetensors file, whatever it started from before.
void StartFromFile(const Path& weights, v1::Job& job);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_STARTING_WEIGHTS_H_
