// Which layers a training pass takes together, or only in part. That changes no loss and no
// gradient, but leaves arrays unwritten, so a pass that is observed fuses nothing.

#ifndef SAMESUM_MODEL_FUSION_H_
#define SAMESUM_MODEL_FUSION_H_

#include <vector>

#include "model/layer.h"

namespace samesum {

enum class Fusion : uint8_t {
  kNone,
  kIntoPool,  // A ReLU, which the average pool after it applies.
  kReluPool,  // That pool.
  kIntoLoss,  // The last layer, if it is an activation.
  // A layer whose input gradient is dropped wherever its input is zero.
  kAtNonzeros,
};

// By node. `in_place` says which of them overwrite their input.
std::vector<Fusion> FindFusions(const Graph& graph, const Layers& layers,
                                const std::vector<bool>& in_place);

}  // namespace samesum

#endif  // SAMESUM_MODEL_FUSION_H_
