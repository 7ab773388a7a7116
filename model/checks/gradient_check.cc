#include "model/checks/gradient_check.h"

#include <cmath>
#include <numeric>
#include <set>

#include "base/machine.h"
#include "kernels/float_mode.h"
#include "model/checks/wide_model.h"
#include "model/graph/pass.h"
#include "model/train/layout.h"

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
                                const Batch& batch, Team& team) {
  std::vector<std::vector<float>> parameters;
  Trace trace{std::vector<Array>(graph.nodes.size()), std::vector<Array>(graph.nodes.size())};
  for (const Parameter& parameter : graph.parameters) {
    parameters.push_back(weights.at(parameter.name).ToFloats());
    trace.parameter_gradients.emplace_back(parameter.size());
  }
  const Layout layout(graph);
  ASSIGN_OR_RETURN(const auto program, Program::Create(graph, device, {layout.shared}));
  program->SetParameters(team, [&](int parameter) { return parameters[parameter].data(); });

  const double divisor = batch.Divisor(graph);
  const auto add = [&](const float* gradient, Array& sum) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += gradient[i] / divisor;
  };
  const auto observe = [&](const Pass::Observation& seen) {
    const std::span<const float> values(seen.values, batch.rows() * seen.type.size());
    if (seen.what == Pass::Observation::kValue)
      trace.values[seen.node].assign(values.begin(), values.end());
    if (seen.what == Pass::Observation::kLosses)
      trace.loss = std::accumulate(values.begin(), values.end(), 0.0) / divisor;
    if (seen.what != Pass::Observation::kLossGradient &&
        seen.what != Pass::Observation::kInputGradient)
      return;
    trace.gradients[seen.owner].resize(values.size());
    add(seen.values, trace.gradients[seen.owner]);
  };
  ASSIGN_OR_RETURN(
      Pass pass,
      Pass::Create(*program, layout.shared ? PassThreads(team) : PassThreads(), batch.rows()));
  const auto use = [&](int node, const View& /*x*/, const View& /*dy*/) {
    std::vector<float> block(layout.blocks[node].range.size());
    const std::span<float* const> places = layout.blocks[node].PlacesFrom(block.data());
    pass.WriteParameterGradients(places);
    if (const ops::OperatorState* const state = program->state(node))
      state->FinishGradients(places, /*divisor=*/1, {});
    for (const Layout::Array& array : layout.blocks[node].arrays)
      add(places[array.index],
          trace.parameter_gradients[graph.nodes[node].parameters[array.index]]);
  };
  NonFinite in_data;
  pass.Forward(batch, {0, batch.rows()}, kCheckedStep, in_data, observe);
  pass.Backward(use, observe);
  if (graph.takes_tokens()) trace.values[0] = Widened(graph, batch, Side::kInputs);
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
  Prober(const Graph& graph, WideModel& model, const Trace& trace, double divisor)
      : graph_(graph),
        model_(model),
        trace_(trace),
        divisor_(divisor),
        offsets_(graph.nodes.size()) {
    for (int node = 1; node < std::ssize(offsets_); ++node) {
      offsets_[node] = model.Output(node, trace.values);
      std::ranges::transform(trace.values[node], offsets_[node], offsets_[node].begin(),
                             std::minus());
    }
  }

  // `varied` is a parameter of `node`, or null for the input.
  TensorCheck Check(std::string name, int node, Array* varied, const Array& gradient,
                    int64_t probes, Range unlearned = {}) {
    const Array& base = varied != nullptr ? *varied : trace_.values[0];
    const double typical =
        std::sqrt(std::inner_product(base.begin(), base.end(), base.begin(), 0.0) /
                  static_cast<double>(base.size()));
    TensorCheck check{std::move(name), std::ssize(base)};
    for (const int64_t element : ChooseProbes(gradient, probes)) {
      if (element >= unlearned.begin && element < unlearned.end) continue;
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

  // The size of the terms that cancel in the slope of a softmax over products of a node's inputs.
  double CancellingTerms(size_t node, const std::vector<Array>& above,
                         const std::vector<Array>& below) const {
    double along = 0;
    for (size_t i = 0; i < above[node].size(); ++i)
      along += std::abs(trace_.gradients[node][i] * above[node][i]);
    double largest = 0;
    double moved = 0;
    for (const int input : graph_.nodes[node].inputs) {
      for (size_t i = 0; i < above[input].size(); ++i) {
        largest = std::max(largest, std::abs(above[input][i]));
        moved += std::abs(above[input][i] - below[input][i]);
      }
    }
    return along / static_cast<double>(above[node].size()) * largest * moved;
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
      const int input = graph_.nodes[node].inputs[0];
      const ops::Signature& signature = graph_.nodes[node].signature();
      const bool saturates = signature.saturates && signature.positionwise;
      if (signature.saturates && !saturates)
        doubt += kSumError * CancellingTerms(node, above, below);
      for (size_t i = 0; i < above[node].size(); ++i) {
        const double weight = std::abs(trace_.gradients[node][i]);
        const double moved = std::abs(above[node][i] - below[node][i]);
        doubt += weight * kSumError * moved;
        wide_squares += std::pow(weight * above[node][i], 2);
        if (saturates) doubt += weight * kSlopeError * std::abs(above[input][i] - below[input][i]);
      }
    }
    // A cross-entropy's slope is a probability less its target.
    const bool by_class = graph_.classifies() || graph_.counts_tokens();
    const double terms = divisor_ * static_cast<double>(by_class ? 1 : graph_.target_size());
    if (graph_.loss.signature().saturates) {
      for (size_t i = 0; i < above.back().size(); ++i) {
        doubt += kSlopeError * std::abs(above.back()[i] - below.back()[i]) / terms;
      }
    }
    const Array high = model_.LossTerms(above);
    const Array low = model_.LossTerms(below);
    double change = 0;
    for (size_t i = 0; i < high.size(); ++i) {
      change += high[i] - low[i];
      wide_squares += std::pow(std::abs(high[i]) + (by_class ? 1 : 0), 2);
    }
    doubt += kWideError * std::sqrt(wide_squares);
    return {change, doubt};
  }

  const Graph& graph_;
  WideModel& model_;
  const Trace& trace_;
  const double divisor_;
  std::vector<Array> offsets_;
};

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
  for (const Node& node : graph.nodes) row_values += static_cast<double>(node.size());
  // So that the gradient reaches the input. Tokens have none.
  for (Node& node : graph.nodes) node.trained = node.op != nullptr || !graph.takes_tokens();
  RETURN_IF_ERROR(CheckFitsInMemory(64 * row_values * static_cast<double>(examples.rows()) +
                                        48 * static_cast<double>(graph.parameter_count()),
                                    "checking this many rows"));
  const Batch batch = Batch::All(examples);
  ASSIGN_OR_RETURN(const Trace trace, TracePass(graph, device, weights, batch, team));
  if (!std::isfinite(trace.loss) || !AllFinite(trace.values) || !AllFinite(trace.gradients) ||
      !AllFinite(trace.parameter_gradients)) {
    return absl::AbortedError(
        "the step is not finite on these rows; `samesum train` names the source");
  }

  WideModel model(graph, weights, batch, kCheckedStep, trace.values, team);
  std::vector<Array> values = {trace.values[0]};
  while (values.size() < graph.nodes.size())
    values.push_back(model.Output(static_cast<int>(values.size()), values));
  const Array terms = model.LossTerms(values);
  values.clear();
  GradientCheck result{trace.loss, std::accumulate(terms.begin(), terms.end(), 0.0)};

  Prober prober(graph, model, trace, batch.Divisor(graph));
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    if (!graph.parameters[i].optimized()) continue;
    result.tensors.push_back(prober.Check(graph.parameters[i].name, graph.parameters[i].node,
                                          &model.parameter(i), trace.parameter_gradients[i],
                                          options.probes, graph.parameters[i].unlearned));
  }
  if (!graph.takes_tokens())
    result.tensors.push_back(prober.Check("input", 0, nullptr, trace.gradients[0], options.probes));
  return result;
}

}  // namespace samesum
