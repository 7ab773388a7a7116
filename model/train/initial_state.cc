#include "model/train/initial_state.h"

#include <algorithm>
#include <cmath>

#include "formats/io/spool.h"
#include "kernels/float_mode.h"
#include "kernels/random.h"
#include "model/train/optimizer.h"

namespace samesum {
namespace {

// Those from `first` on.
void FillRandomly(const Graph& graph, const Parameter& parameter, int64_t first,
                  std::span<float> values) {
  const ops::Initial& initial = parameter.initial;
  const auto scale = static_cast<float>(initial.scale);
  const RandomAddress address{
      initial.place > 0 ? graph.job.seed() : SeedFor(graph.job.seed(), parameter.name),
      Purpose::kInitialWeights, static_cast<uint32_t>(initial.place)};
  if (initial.kind == ops::Initial::kConstant) return (void)std::ranges::fill(values, scale);
  if (initial.kind == ops::Initial::kUniform)
    return FillUniform(address, first, -scale, scale, values);
  FillNormal(address, initial.kind == ops::Initial::kNormalCutAtTwo ? 2 : INFINITY, values, first);
  for (float& value : values) value *= scale;
}

// Appends the weights that `fill(first, values)` gives, a part at a time.
absl::Status Append(const Parameter& parameter, Spool& spool,
                    absl::FunctionRef<absl::Status(int64_t, std::span<float>)> fill) {
  std::vector<float> values(std::min<int64_t>(parameter.size(), 256 << 10));
  for (int64_t first = 0; first < parameter.size(); first += std::ssize(values)) {
    values.resize(std::min(std::ssize(values), parameter.size() - first));
    RETURN_IF_ERROR(fill(first, values));
    spool.Append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  return absl::OkStatus();
}

absl::Status AppendRandom(const Graph& graph, const Parameter& parameter, Spool& spool) {
  std::vector<float> other(parameter.transpose_of ? parameter.size() : 0);
  if (parameter.transpose_of)
    FillRandomly(graph, graph.parameters[*parameter.transpose_of], 0, other);
  return Append(parameter, spool, [&](int64_t first, std::span<float> values) {
    if (other.empty()) FillRandomly(graph, parameter, first, values);
    for (int64_t i = first; !other.empty() && i < first + std::ssize(values); ++i)
      values[i - first] =
          other[i % parameter.shape[1] * parameter.shape[0] + i / parameter.shape[1]];
    return absl::OkStatus();
  });
}

absl::Status AppendGiven(const Graph& graph, const Tensors& given, const Parameter& parameter,
                         Spool& spool) {
  ASSIGN_OR_RETURN(const Tensor tensor, FindTensor(given, parameter.name));
  if (tensor.shape != parameter.shape) {
    return Invalid("tensor %s is %s, but the model needs %s%s", Quoted(parameter.name),
                   ShapeText(tensor.shape), ShapeText(parameter.shape),
                   graph.job.has_model()
                       ? ""
                       : "; dense weights are [in, out], and kernels [height, width, in, out]");
  }
  const int64_t item = ItemSize(tensor.dtype);
  return Append(parameter, spool, [&](int64_t first, std::span<float> values) {
    tensor.ReadFloats(first, values);
    DropPages(tensor.bytes.Slice(first * item, std::ssize(values) * item));
    const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
    if (bad == values.end()) return absl::OkStatus();
    return Invalid("tensor %s has %g at element %d; weights must be finite in float32",
                   Quoted(parameter.name), *bad, first + (bad - values.begin()));
  });
}

}  // namespace

absl::StatusOr<Checkpoint> InitialState(const Graph& graph, const std::optional<Tensors>& given,
                                        const std::function<bool(const Parameter&)>& from_seed,
                                        const std::optional<Path>& spool_folder) {
  const FloatMode mode;
  constexpr int64_t kSize = sizeof(float);
  int64_t all = 0;
  for (const Parameter& parameter : graph.parameters) all += parameter.size() * kSize;
  Spool spool(all >= 4 << 20 ? spool_folder : std::nullopt, 0);
  if (!spool.has_file()) spool.Reserve(all);
  for (const Parameter& parameter : graph.parameters) {
    const bool seeded = !given || (from_seed && from_seed(parameter));
    RETURN_IF_ERROR(seeded ? AppendRandom(graph, parameter, spool)
                           : AppendGiven(graph, *given, parameter, spool));
  }
  ASSIGN_OR_RETURN(const Bytes weights, std::move(spool).Finish());
  const int64_t largest = std::ranges::max_element(graph.parameters, {}, &Parameter::size)->size();
  ASSIGN_OR_RETURN(const Bytes zeros, MapZeros(largest * kSize));

  const std::vector<std::string> prefixes = SlotPrefixes(graph.job.optimizer());
  Checkpoint state;
  for (int64_t at = 0; const Parameter& parameter : graph.parameters) {
    const int64_t bytes = parameter.size() * kSize;
    for (size_t slot = 0; slot < SlotsOf(parameter, prefixes.size()); ++slot) {
      state.tensors[prefixes[slot] + parameter.name] = {
          v1::F32, parameter.shape, slot == 0 ? weights.Slice(at, bytes) : zeros.Slice(0, bytes)};
    }
    at += bytes;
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
