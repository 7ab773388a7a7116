#ifndef SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_
#define SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_

#include <optional>

#include "formats/runs/checkpoint.h"
#include "model/graph/graph.h"

namespace samesum {

// The checkpoint of step 0. `given` must hold exactly the model's tensors, all finite; without it
// the weights come from the job's seed.
absl::StatusOr<Checkpoint> InitialState(const Graph& graph, const std::optional<Tensors>& given);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_
