#include "model/train/initial_state.h"

#include <algorithm>
#include <cmath>

#include "kernels/float_mode.h"
#include "kernels/random.h"
#include "model/train/optimizer.h"

namespace samesum {
namespace {

std::vector<float> RandomWeights(const Graph& graph, const Parameter& parameter) {
  const ops::Initial& initial = parameter.initial;
  const auto scale = static_cast<float>(initial.scale);
  std::vector<float> values(parameter.size(), scale);
  const RandomAddress address{
      initial.place > 0 ? graph.job.seed() : SeedFor(graph.job.seed(), parameter.name),
      Purpose::kInitialWeights, static_cast<uint32_t>(initial.place)};
  if (parameter.transpose_of) {
    const std::vector<float> other =
        RandomWeights(graph, graph.parameters[*parameter.transpose_of]);
    const int64_t outs = parameter.shape[1];
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = other[i % outs * parameter.shape[0] + i / outs];
    return values;
  }
  if (initial.kind == ops::Initial::kUniform) FillUniform(address, 0, -scale, scale, values);
  if (initial.kind == ops::Initial::kUniform || initial.kind == ops::Initial::kConstant)
    return values;
  FillNormal(address, initial.kind == ops::Initial::kNormalCutAtTwo ? 2 : INFINITY, values);
  for (float& value : values) value *= scale;
  return values;
}

absl::StatusOr<std::vector<float>> GivenWeights(const Graph& graph, const Tensors& given,
                                                const Parameter& parameter) {
  ASSIGN_OR_RETURN(const Tensor tensor, FindTensor(given, parameter.name));
  if (tensor.shape != parameter.shape) {
    return Invalid("tensor %s is %s, but the model needs %s%s", Quoted(parameter.name),
                   ShapeText(tensor.shape), ShapeText(parameter.shape),
                   graph.job.has_model()
                       ? ""
                       : "; dense weights are [in, out], and kernels [height, width, in, out]");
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

absl::StatusOr<Checkpoint> InitialState(const Graph& graph, const std::optional<Tensors>& given,
                                        const std::function<bool(const Parameter&)>& from_seed) {
  const FloatMode mode;
  const std::vector<std::string> prefixes = SlotPrefixes(graph.job.optimizer());
  const int64_t largest = std::ranges::max_element(graph.parameters, {}, &Parameter::size)->size();
  const Tensor zeros = Tensor::FromFloats({largest}, std::vector<float>(largest));
  Checkpoint state;
  for (const Parameter& parameter : graph.parameters) {
    const bool seeded = !given || (from_seed && from_seed(parameter));
    ASSIGN_OR_RETURN(std::vector<float> weights, seeded ? RandomWeights(graph, parameter)
                                                        : GivenWeights(graph, *given, parameter));
    const Tensor start{v1::F32, parameter.shape, zeros.Rows({0, parameter.size()}).bytes};
    for (size_t slot = 1; slot < SlotsOf(parameter, prefixes.size()); ++slot)
      state.tensors[prefixes[slot] + parameter.name] = start;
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
