#ifndef SAMESUM_SERVER_MONITORING_LAYER_LABELS_H_
#define SAMESUM_SERVER_MONITORING_LAYER_LABELS_H_

#include <string>
#include <vector>

#include "model/graph/graph.h"

namespace samesum {

// By node, the label `layer` of its metrics, which is empty for the input. In a `model` of more
// than `most` layers, a numbered block such as "transformer.h.3" has one label for all that is in
// it. Whatever comes after `most` labels is "(later layers)".
std::vector<std::string> LayerLabels(const Graph& graph, size_t most);

}  // namespace samesum

#endif  // SAMESUM_SERVER_MONITORING_LAYER_LABELS_H_
