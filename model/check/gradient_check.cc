#include "model/check/gradient_check.h"

#include <cmath>
#include <numeric>
#include <set>

#include "base/machine.h"
#include "kernels/float_mode.h"
#include "model/check/wide_model.h"
#include "model/pass.h"

namespace samesum {
namespace {

using Array = WideModel::Array;
constexpr int64_t kCheckedStep = 1;

// One float32 pass, forward and back. Gradients are those of the batch's loss.
struct Trace {
  std::vector<Array> values;               // By node.
  std::vector<Array> gradients;            // By node.
  std::vector<Array> parameter_gradients;  // By parameter.
  double loss = 0;
};

absl::StatusOr<Trace> TracePass(const Graph& graph, const Device& device, const Tensors& weights,
                                const Examples& examples, const CheckOptions& options) {
  std::vector<std::vector<float>> parameters;
  parameters.reserve(graph.parameters.size());
  for (const Parameter& parameter : graph.parameters)
    parameters.push_back(weights.at(parameter.name).ToFloats());
  std::vector<std::vector<float>> sums = parameters;
  const auto arrays_of = [&](std::vector<std::vector<float>>& all, int node) {
    std::vector<float*> own;
    for (const int index : graph.nodes[node].parameters) own.push_back(all[index].data());
    return own;
  };
  ASSIGN_OR_RETURN(Layers layers, MakeLayers(graph, device));
  if (options.tamper) options.tamper(layers);
  for (int node = 1; node < std::ssize(layers); ++node) {
    layers[node]->DeriveParameters(arrays_of(parameters, node), {});
    layers[node]->SetParameters(arrays_of(parameters, node), {});
  }

  const int64_t rows = examples.rows();
  Trace trace{std::vector<Array>(layers.size()), std::vector<Array>(layers.size())};
  const auto observe = [&](const Pass::Sight& sight) {
    const std::span<const float> seen(sight.values, rows * sight.size);
    if (sight.what == Pass::Sight::kValue)
      trace.values[sight.node].assign(seen.begin(), seen.end());
    if (sight.what == Pass::Sight::kLosses) {
      trace.loss = std::accumulate(seen.begin(), seen.end(), 0.0) / static_cast<double>(rows);
    }
    if (sight.what != Pass::Sight::kLossGradient && sight.what != Pass::Sight::kInputGradient)
      return;
    Array& sum = trace.gradients[sight.owner];
    sum.resize(seen.size());
    for (size_t i = 0; i < seen.size(); ++i) sum[i] += seen[i] / static_cast<double>(rows);
  };
  const PassPlan plan(graph, layers);
  ASSIGN_OR_RETURN(Pass pass, Pass::Create(graph, layers, plan, device, rows));
  NonFinite in_data;
  pass.Forward(Batch::All(examples), {0, rows}, kCheckedStep, in_data, observe);
  pass.Backward(
      [&](int node, const float* x, const float* dy) {
        layers[node]->ParameterGradients(rows, graph.job.grain(), x, dy, {}, arrays_of(sums, node));
        for (const int index : graph.nodes[node].parameters) {
          device.Divide(std::ssize(sums[index]), static_cast<float>(rows), sums[index].data());
        }
        layers[node]->FinishGradients(arrays_of(sums, node), /*rows=*/1, {});
      },
      observe);
  for (const std::vector<float>& sum : sums)
    trace.parameter_gradients.emplace_back(sum.begin(), sum.end());
  return trace;
}

std::set<int64_t> ChooseProbes(const Array& gradient, int64_t count) {
  std::vector<int64_t> order(gradient.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::ssize(order) <= count) return {order.begin(), order.end()};
  std::ranges::partial_sort(order, order.begin() + count / 2, std::greater(),
                            [&](int64_t i) { return std::abs(gradient[i]); });
  std::set<int64_t> chosen(order.begin(), order.begin() + count / 2);
  for (uint32_t draw = 0; std::ssize(chosen) < count; ++draw) {
    const PhiloxBlock bits = Philox({draw}, {});
    chosen.insert(static_cast<int64_t>((uint64_t{bits[0]} << 32 | bits[1]) % order.size()));
  }
  return chosen;
}

class Prober {
 public:
  // Offsets pin each wide value to the float32 one, so that both sides take their slopes at the
  // same points. What is left to differ is the rounding of the backward pass.
  Prober(const Graph& graph, WideModel& model, const Trace& trace, const Array& targets)
      : graph_(graph),
        model_(model),
        trace_(trace),
        targets_(targets),
        offsets_(graph.nodes.size()) {
    for (int node = 1; node < std::ssize(offsets_); ++node) {
      offsets_[node] = model.Output(node, trace.values);
      std::ranges::transform(trace.values[node], offsets_[node], offsets_[node].begin(),
                             std::minus());
    }
  }

  // `varied` is a parameter of `node`, or null for the input.
  TensorCheck Check(std::string name, int node, Array* varied, const Array& gradient,
                    int64_t probes) {
    const Array& base = varied != nullptr ? *varied : trace_.values[0];
    const double typical =
        std::sqrt(std::inner_product(base.begin(), base.end(), base.begin(), 0.0) /
                  static_cast<double>(base.size()));
    TensorCheck check{std::move(name), std::ssize(base)};
    for (const int64_t element : ChooseProbes(gradient, probes)) {
      const double step = 0x1p-20 * (typical > 0 ? std::max(typical, std::abs(base[element])) : 1);
      const std::vector<Array> above = Moved(node, varied, element, step);
      const std::vector<Array> below = Moved(node, varied, element, -step);
      const auto [change, doubt] = Compare(above, below);
      const double difference = change / (2 * step);
      const double tolerance = 1e-3 * std::abs(difference) + doubt / (2 * step) + 0x1p-120;
      const double share = std::abs(gradient[element] - difference) / tolerance;
      check.largest = std::max(check.largest, std::abs(difference));
      if (check.probes++ > 0 &&
          (share <= check.share_of_tolerance || std::isnan(check.share_of_tolerance)))
        continue;
      check.element = element;
      check.gradient = gradient[element];
      check.difference = difference;
      check.share_of_tolerance = share;
    }
    return check;
  }

 private:
  std::vector<Array> Moved(int first, Array* varied, int64_t element, double step) {
    std::vector<Array> values = trace_.values;
    double& value = (varied != nullptr ? *varied : values[0])[element];
    const double before = std::exchange(value, value + step);
    for (int node = std::max(first, 1); node < std::ssize(values); ++node) {
      values[node] = model_.Output(node, values);
      std::ranges::transform(values[node], offsets_[node], values[node].begin(), std::plus());
    }
    if (varied != nullptr) value = before;
    return values;
  }

  // The change of the loss, and how much of it rounding could explain.
  //
  // A gradient near zero is a sum of terms that cancel, or comes through a slope that float32 has
  // rounded to zero. The probe shows how far each value moved, and so how large those terms are.
  std::pair<double, double> Compare(const std::vector<Array>& above,
                                    const std::vector<Array>& below) const {
    constexpr double kSumError = 0x1p-18;
    constexpr double kSlopeError = 0x1p-22;
    constexpr double kWideError = 0x1p-47;
    double doubt = 0;
    double wide_squares = 0;  // Binary64 rounds too, and may swallow a tiny change whole.
    for (size_t node = 1; node < above.size(); ++node) {
      const v1::Layer::KindCase kind = graph_.nodes[node].kind;
      const int input = graph_.nodes[node].inputs[0];
      const bool saturates = kind == v1::Layer::kSigmoid || kind == v1::Layer::kTanh;
      for (size_t i = 0; i < above[node].size(); ++i) {
        const double weight = std::abs(trace_.gradients[node][i]);
        const double moved = std::abs(above[node][i] - below[node][i]);
        doubt += weight * kSumError * moved;
        wide_squares += std::pow(weight * above[node][i], 2);
        if (saturates) doubt += weight * kSlopeError * std::abs(above[input][i] - below[input][i]);
      }
    }
    // A cross-entropy's slope is a probability less its target.
    if (graph_.classifies() || graph_.loss == LossKind::kSigmoidCrossEntropy) {
      for (size_t i = 0; i < above.back().size(); ++i) {
        doubt += kSlopeError * std::abs(above.back()[i] - below.back()[i]) /
                 static_cast<double>(targets_.size());
      }
    }
    const Array high = model_.LossTerms(above.back());
    const Array low = model_.LossTerms(below.back());
    double change = 0;
    for (size_t i = 0; i < high.size(); ++i) {
      change += high[i] - low[i];
      wide_squares += std::pow(std::abs(high[i]) + (graph_.classifies() ? 1 : 0), 2);
    }
    doubt += kWideError * std::sqrt(wide_squares);
    return {change, doubt};
  }

  const Graph& graph_;
  WideModel& model_;
  const Trace& trace_;
  const Array& targets_;
  std::vector<Array> offsets_;
};

Array Widened(const Tensor& tensor) {
  const std::vector<float> values = tensor.ToFloats();
  return {values.begin(), values.end()};
}

bool AllFinite(const std::vector<Array>& arrays) {
  return std::ranges::all_of(arrays, [](const Array& array) {
    return std::ranges::all_of(array, [](double value) { return std::isfinite(value); });
  });
}

}  // namespace

absl::StatusOr<GradientCheck> CheckGradients(Graph graph, const Device& device,
                                             const Tensors& weights, const Examples& examples,
                                             Team& team, const CheckOptions& options) {
  const FloatMode mode;
  double row_values = 0;
  for (Node& node : graph.nodes) {
    node.trained = true;  // So that the gradient reaches the input.
    row_values += static_cast<double>(node.size());
  }
  RETURN_IF_ERROR(CheckFitsInMemory(64 * row_values * static_cast<double>(examples.rows()) +
                                        48 * static_cast<double>(graph.parameter_count()),
                                    "checking this many rows"));
  ASSIGN_OR_RETURN(const Trace trace, TracePass(graph, device, weights, examples, options));
  if (!std::isfinite(trace.loss) || !AllFinite(trace.values) || !AllFinite(trace.gradients) ||
      !AllFinite(trace.parameter_gradients)) {
    return absl::AbortedError(
        "the step is not finite on these rows; `samesum train` names the source");
  }

  std::vector<Array> parameters;
  parameters.reserve(graph.parameters.size());
  for (const Parameter& parameter : graph.parameters)
    parameters.push_back(Widened(weights.at(parameter.name)));
  const Array targets = Widened(*examples.targets);
  WideModel model(graph, std::move(parameters), trace.values, targets, kCheckedStep, team);
  std::vector<Array> values = {trace.values[0]};
  while (values.size() < graph.nodes.size())
    values.push_back(model.Output(static_cast<int>(values.size()), values));
  const Array terms = model.LossTerms(values.back());
  values.clear();
  GradientCheck result{trace.loss, std::accumulate(terms.begin(), terms.end(), 0.0)};

  Prober prober(graph, model, trace, targets);
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    result.tensors.push_back(prober.Check(graph.parameters[i].name, graph.parameters[i].node,
                                          &model.parameter(i), trace.parameter_gradients[i],
                                          options.probes));
  }
  result.tensors.push_back(prober.Check("input", 0, nullptr, trace.gradients[0], options.probes));
  return result;
}

}  // namespace samesum
