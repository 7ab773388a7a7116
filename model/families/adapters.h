// What becomes of the adapters of `lora` once they are trained. `weights` are all of the graph's.

#ifndef SAMESUM_MODEL_FAMILIES_ADAPTERS_H_
#define SAMESUM_MODEL_FAMILIES_ADAPTERS_H_

#include "formats/tensor.h"
#include "model/graph/graph.h"

namespace samesum {

// The adapters' tensors alone, under the names that peft gives them.
Tensors AdapterForPeft(const Graph& graph, const Tensors& weights);

// The model's own tensors, with each adapter added to its layer's weights in binary64.
Tensors Merged(const Graph& graph, Tensors weights);

}  // namespace samesum

#endif  // SAMESUM_MODEL_FAMILIES_ADAPTERS_H_
