#include "model/checks/wide_model.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace samesum {

WideModel::Array Widened(const Graph& graph, const Batch& batch, Side side) {
  std::vector<float> values(batch.rows() * RowSize(graph, side));
  batch.Gather(graph, side, {0, batch.rows()}, values.data());
  WideModel::Array wide(values.begin(), values.end());
  if (!HasFloats(graph, side))
    std::ranges::transform(values, wide.begin(),
                           [](float bits) { return std::bit_cast<int32_t>(bits); });
  return wide;
}

WideModel::WideModel(const Graph& graph, const Tensors& weights, const Batch& batch, int64_t step,
                     const std::vector<Array>& pinned, Team& team)
    : graph_(graph),
      pinned_(pinned),
      call_{.rows = batch.rows(), .grain = graph.job.grain(), .step = step, .team = &team},
      divisor_(batch.Divisor(graph)),
      targets_(Widened(graph, batch, Side::kTargets)),
      texts_(graph.takes_tokens() ? Widened(graph, batch, Side::kTexts) : Array()) {
  for (const Parameter& parameter : graph.parameters) {
    const std::vector<float> values = weights.at(parameter.name).ToFloats();
    parameters_.emplace_back(values.begin(), values.end());
  }
}

WideModel::Array WideModel::Call(const Node& node, const std::vector<Array>& values,
                                 const Array& last) const {
  ops::WideCall call = call_;
  for (const int input : node.inputs) call.inputs.emplace_back(values[input]);
  if (call.inputs.size() < node.signature().inputs.size()) call.inputs.emplace_back(last);
  for (const int parameter : node.parameters) call.parameters.emplace_back(parameters_[parameter]);
  call.pinned = pinned_[node.inputs[0]];
  return node.op->Wide(call);
}

WideModel::Array WideModel::LossTerms(const std::vector<Array>& values) const {
  Array terms = Call(graph_.loss, values, targets_);
  for (double& term : terms) term /= divisor_;
  return terms;
}

}  // namespace samesum
