#include "model/graph/graph.h"

#include <algorithm>
#include <cstdint>

namespace samesum {

bool Graph::IsPositionwise() const {
  return std::all_of(nodes.begin() + 1, nodes.end(),
                     [](const Node& node) { return node.signature().positionwise; });
}

const Node* Graph::FirstThatMixesTexts() const {
  const auto found = std::find_if(nodes.begin() + 1, nodes.end(), [](const Node& node) {
    return node.inputs[0] != 0 && !node.signature().positionwise && !node.reads_texts;
  });
  return found == nodes.end() ? nullptr : &*found;
}

bool Graph::has_frozen() const { return std::ranges::any_of(parameters, &Parameter::frozen); }

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.size();
  return count;
}

int64_t Graph::multiply_adds() const {
  double count = 0;
  for (const Node& node : nodes)
    count += node.op ? static_cast<double>(node.signature().multiply_adds) : 0;
  return static_cast<int64_t>(std::min(count, 0x1p62));
}

int64_t Graph::remembered() const {
  int64_t floats = 0;
  for (const Node& node : nodes) floats += node.op ? node.signature().remembered : 0;
  return floats;
}

void Graph::MarkTrainedNodes() {
  for (Node& node : nodes) {
    node.has_gradients =
        std::ranges::any_of(node.parameters, [&](int i) { return !parameters[i].frozen; });
    node.trained = node.has_gradients ||
                   std::ranges::any_of(node.inputs, [&](int i) { return nodes[i].trained; });
  }
}

}  // namespace samesum
