#ifndef SAMESUM_MODEL_LAYOUT_H_
#define SAMESUM_MODEL_LAYOUT_H_

#include <span>
#include <string>
#include <vector>

#include "model/evidence.h"
#include "model/graph.h"

namespace samesum {

// Where each parameter lies in a flat array. Gradients, weights and optimizer state share it.
//
// A worker folds a layer's gradient into its partial sums as soon as it has it. But a layer whose
// weights outweigh its activations is deferred: those are kept instead, and once all grains are
// through, the workers compute a share of its gradient each.
struct Layout {
  explicit Layout(const Graph& graph);

  // The sum of the losses travels with the gradients, as their first element.
  static constexpr int64_t kLoss = 0;

  // The places of a node's parameters in a flat array. Valid until this thread's next call.
  std::span<float* const> ParametersIn(float* flat, const Node& node) const;
  // The loss and each gradient in a flat sum.
  std::vector<NamedArray> GradientsIn(float* flat, const Graph& graph) const;

  std::vector<bool> deferred;    // By node.
  std::vector<int64_t> offsets;  // By parameter. Those of deferred layers come last.
  int64_t folded_size = 0;       // Up to there.
  int64_t size = 0;

  // Once the backward pass has come through `node`, these parts of a flat sum are complete. A large
  // layer is a stage of its own, so that its gradient can travel while earlier layers are computed.
  struct Stage {
    int node;
    std::vector<Range> parts;
  };
  std::vector<Stage> stages;  // In the order of that pass. The last one has all that is left.
  Stage all_at_once;
};

inline std::string GradientName(const Parameter& parameter) {
  return "gradient of " + parameter.name;
}

}  // namespace samesum

#endif  // SAMESUM_MODEL_LAYOUT_H_
