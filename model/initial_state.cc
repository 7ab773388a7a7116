#include "model/initial_state.h"

#include <algorithm>
#include <cmath>

#include "kernels/float_mode.h"
#include "kernels/random.h"
#include "model/optimizer.h"

namespace samesum {
namespace {

std::vector<float> RandomWeights(const Graph& graph, const Parameter& parameter) {
  // The standard deviation that is left of a standard normal when it is cut off at 2.
  constexpr double kCutOffDeviation = 0.87962566103423978;
  std::vector<float> values(parameter.size());
  const RandomAddress address{graph.job.seed(), Purpose::kInitialWeights,
                              static_cast<uint32_t>(parameter.node)};
  if (parameter.transpose_of) {
    const std::vector<float> other =
        RandomWeights(graph, graph.parameters[*parameter.transpose_of]);
    const int64_t outs = parameter.shape[1];
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = other[i % outs * parameter.shape[0] + i / outs];
    return values;
  }
  if (const auto limit = static_cast<float>(parameter.uniform_limit); limit > 0) {
    FillUniform(address, 0, -limit, limit, values);
    return values;
  }
  if (parameter.initial_variance == 0) return values;
  FillNormal(address, 2, values);
  const auto scale = static_cast<float>(std::sqrt(parameter.initial_variance) / kCutOffDeviation);
  for (float& value : values) value *= scale;
  return values;
}

absl::StatusOr<std::vector<float>> GivenWeights(const Tensors& given, const Parameter& parameter) {
  ASSIGN_OR_RETURN(const Tensor tensor, FindTensor(given, parameter.name));
  if (tensor.shape != parameter.shape) {
    return Invalid(
        "tensor %s is %s, but the model needs %s; dense weights are [in, out], and kernels "
        "[height, width, in, out]",
        Quoted(parameter.name), ShapeText(tensor.shape), ShapeText(parameter.shape));
  }
  std::vector<float> values = tensor.ToFloats();
  const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
  if (bad != values.end()) {
    return Invalid("tensor %s has %g at element %d; weights must be finite in float32",
                   Quoted(parameter.name), *bad, bad - values.begin());
  }
  return values;
}

}  // namespace

absl::StatusOr<Checkpoint> InitialState(const Graph& graph, const std::optional<Tensors>& given) {
  const FloatMode mode;
  const std::vector<std::string> prefixes = SlotPrefixes(graph.job.optimizer());
  Checkpoint state;
  for (const Parameter& parameter : graph.parameters) {
    ASSIGN_OR_RETURN(std::vector<float> weights,
                     given ? GivenWeights(*given, parameter) : RandomWeights(graph, parameter));
    const Tensor zeros = Tensor::FromFloats(parameter.shape, std::vector<float>(parameter.size()));
    for (const std::string& prefix : prefixes) state.tensors[prefix + parameter.name] = zeros;
    state.tensors[prefixes[0] + parameter.name] =
        Tensor::FromFloats(parameter.shape, std::move(weights));
  }
  for (const auto& [name, tensor] : given.value_or(Tensors())) {
    if (!state.tensors.contains(prefixes[0] + name)) {
      return Invalid("tensor %s belongs to no layer of the model", Quoted(name));
    }
  }
  state.tensors[kPowersTensor] = {v1::F64, {2}, Bytes::Own(kInitialPowers)};
  return state;
}

}  // namespace samesum
