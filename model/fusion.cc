#include "model/fusion.h"

namespace samesum {
namespace {

// Whether the gradient of a value that is zero reaches no parameter.
bool DropsGradientOfZeros(const Graph& graph, int index) {
  const Node& node = graph.nodes[index];
  switch (node.kind) {
    case v1::Layer::kRelu:
      return true;
    // These give a zero only where they drop the gradient too, or where they got one.
    case v1::Layer::kTopK:
    case v1::Layer::kDropout:
    case v1::Layer::kFlatten:
      return DropsGradientOfZeros(graph, node.inputs[0]);
    default:
      return false;
  }
}

}  // namespace

std::vector<Fusion> FindFusions(const Graph& graph, const Layers& layers,
                                const std::vector<bool>& in_place) {
  std::vector<Fusion> fusions(graph.nodes.size(), Fusion::kNone);
  for (size_t index = 1; index < fusions.size(); ++index) {
    const Node& node = graph.nodes[index];
    const int input = node.inputs[0];
    if (node.kind == v1::Layer::kAvgPool && in_place[input] && graph.nodes[input].readers == 1) {
      const std::optional<Activation> before = layers[input]->activation();
      if (before && before->function == Function::kRelu) {
        fusions[input] = Fusion::kIntoPool;
        fusions[index] = Fusion::kReluPool;
      }
    } else if (!node.parameters.empty() && DropsGradientOfZeros(graph, input)) {
      fusions[index] = Fusion::kAtNonzeros;
    }
  }
  if (layers.back()->activation()) fusions.back() = Fusion::kIntoLoss;
  return fusions;
}

}  // namespace samesum
