#include "server/monitoring/layer_labels.h"

#include <algorithm>
#include <set>

namespace samesum {

namespace {

// Up to the first part that is a number, if there is one.
std::string BlockOf(const std::string& name) {
  for (size_t begin = 0; begin < name.size();) {
    const size_t end = std::min(name.find('.', begin), name.size());
    if (end > begin && name.find_first_not_of("0123456789", begin) >= end)
      return name.substr(0, end);
    begin = end + 1;
  }
  return name;
}

}  // namespace

std::vector<std::string> LayerLabels(const Graph& graph, size_t most) {
  const bool by_block = graph.job.has_model() && graph.nodes.size() - 1 > most;
  std::vector<std::string> labels(graph.nodes.size());
  std::set<std::string> given;
  for (size_t node = 1; node < labels.size(); ++node) {
    const std::string& name = graph.nodes[node].name;
    const std::string label = by_block ? BlockOf(name) : name;
    if (given.size() < most) given.insert(label);
    labels[node] = given.contains(label) ? label : "(later layers)";
  }
  return labels;
}

}  // namespace samesum
