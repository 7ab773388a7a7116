#include "model/families/adapters.h"

#include "kernels/float_mode.h"

namespace samesum {

Tensors AdapterForPeft(const Graph& graph, const Tensors& weights) {
  Tensors named;
  for (const Parameter& parameter : graph.parameters) {
    if (parameter.of_adapter)
      named["base_model.model." + parameter.name] = weights.at(parameter.name);
  }
  return named;
}

Tensors Merged(const Graph& graph, Tensors weights) {
  const FloatMode mode;
  const auto take = [&](int parameter) {
    return weights.extract(graph.parameters[parameter].name).mapped().ToFloats();
  };
  for (const Adapter& adapter : graph.adapters) {
    const int64_t rank = graph.parameters[adapter.a].shape[0];
    const int64_t ins = graph.parameters[adapter.a].shape[1];
    const int64_t outs = graph.parameters[adapter.b].shape[0];
    const std::vector<float> a = take(adapter.a);
    const std::vector<float> b = take(adapter.b);
    std::vector<float> merged = take(adapter.weight);
    for (int64_t out = 0; out < outs; ++out) {
      std::vector<double> change(ins);
      for (int64_t k = 0; k < rank; ++k) {
        for (int64_t in = 0; in < ins; ++in)
          change[in] += double{b[out * rank + k]} * a[k * ins + in];
      }
      for (int64_t in = 0; in < ins; ++in) {
        float& weight = merged[adapter.transposed ? out * ins + in : in * outs + out];
        weight = static_cast<float>(weight + adapter.scale * change[in]);
      }
    }
    const Parameter& own = graph.parameters[adapter.weight];
    weights[own.name] = Tensor::FromFloats(own.shape, std::move(merged));
  }
  return weights;
}

}  // namespace samesum
