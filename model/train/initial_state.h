#ifndef SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_
#define SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_

#include <functional>
#include <optional>

#include "formats/runs/checkpoint.h"
#include "model/graph/graph.h"

namespace samesum {

// The checkpoint of step 0. `given` must hold exactly the model's tensors, all finite; without it
// the weights come from the job's seed.
// Those that `from_seed` picks need not be given.
// Large weights lie in a nameless file in `spool_folder`, and not in memory.
absl::StatusOr<Checkpoint> InitialState(
    const Graph& graph, const std::optional<Tensors>& given,
    const std::function<bool(const Parameter&)>& from_seed = nullptr,
    const std::optional<Path>& spool_folder = std::nullopt);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_INITIAL_STATE_H_
