#include "model/check/wide_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/random.h"

namespace samesum {
namespace {

double WideSoftplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

// Calls `use(tap, offset)` for each input pixel under output pixel `pixel`, counted over all rows.
template <typename Use>
void ForEachTap(const Window& window, int64_t pixel, Use use) {
  const int64_t row = pixel / window.out_pixels();
  const int64_t oh = pixel % window.out_pixels() / window.w.out;
  const int64_t ow = pixel % window.w.out;
  for (int64_t kh = 0; kh < window.h.size; ++kh) {
    for (int64_t kw = 0; kw < window.w.size; ++kw) {
      const int64_t ih = window.h.InputAt(oh, kh);
      const int64_t iw = window.w.InputAt(ow, kw);
      if (ih < 0 || iw < 0) continue;
      use(kh * window.w.size + kw,
          ((row * window.h.in + ih) * window.w.in + iw) * window.in_channels);
    }
  }
}

}  // namespace

WideModel::WideModel(const Graph& graph, std::vector<Array> parameters,
                     const std::vector<Array>& values, Array targets, int64_t step, Team& team)
    : graph_(graph),
      parameters_(std::move(parameters)),
      targets_(std::move(targets)),
      rows_(std::ssize(values[0]) / graph.input().size()),
      team_(team),
      selections_(graph.nodes.size()) {
  for (int node = 1; node < std::ssize(graph.nodes); ++node) {
    selections_[node] = Select(node, values[graph.nodes[node].inputs[0]], step);
  }
}

WideModel::Selection WideModel::Select(int index, const Array& x, int64_t step) const {
  const Node& node = graph_.nodes[index];
  const v1::Layer& layer = graph_.job.layers(index - 1);
  Selection selection;
  const auto set_factors = [&](auto factor_of) {
    for (int64_t i = 0; i < std::ssize(x); ++i)
      selection.factor.push_back(static_cast<float>(factor_of(i)));
  };
  if (layer.has_relu()) {
    const auto least = static_cast<float>(layer.relu().threshold());
    set_factors([&](int64_t i) { return x[i] > 0 && x[i] >= least; });
  } else if (layer.has_leaky_relu()) {
    set_factors([&](int64_t i) { return x[i] > 0 ? 1 : layer.leaky_relu().slope(); });
  } else if (layer.has_dropout()) {
    const double rate = layer.dropout().rate();
    std::vector<float> draws(x.size());
    FillUniform(DropoutAddress(graph_.job.seed(), index, step), 0, 0, 1, draws);
    set_factors(
        [&](int64_t i) { return draws[i] < static_cast<float>(rate) ? 0 : 1 / (1 - rate); });
  } else if (layer.has_top_k()) {
    selection.factor.resize(x.size());
    std::vector<int64_t> order(node.shape.back());
    for (int64_t line = 0; line < std::ssize(x); line += std::ssize(order)) {
      std::iota(order.begin(), order.end(), line);
      std::ranges::stable_sort(order, std::greater(), [&](int64_t i) { return x[i]; });
      for (int rank = 0; rank < layer.top_k().k(); ++rank) selection.factor[order[rank]] = 1;
    }
  } else if (layer.has_max_pool()) {
    const int64_t channels = node.window.in_channels;
    selection.source.assign(rows_ * node.size(), -1);
    for (int64_t i = 0; i < std::ssize(selection.source); ++i) {
      int64_t& best = selection.source[i];
      ForEachTap(node.window, i / channels, [&](int64_t /*tap*/, int64_t at) {
        if (best < 0 || x[at + i % channels] > x[best]) best = at + i % channels;
      });
    }
  }
  return selection;
}

WideModel::Array WideModel::Linear(int index, const Array& x) const {
  const Node& node = graph_.nodes[index];
  const Array& weights = parameters_[node.parameters[0]];
  const int64_t ins = node.window.in_channels;
  const int64_t outs = node.window.out_channels;
  Array scales(ins, 1);
  for (int64_t in = 0; in < ins && graph_.parameters[node.parameters[0]].normalized; ++in) {
    const double* const row = &weights[in * outs];
    scales[in] = 1 / std::sqrt(std::inner_product(row, row + outs, row, 0.0));
  }
  Array y(rows_ * node.size());
  team_.Run([&](Share share) {
    const Range pixels = share.Of(rows_ * node.window.out_pixels());
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) {
      double* const sums = &y[pixel * outs];
      if (node.parameters.size() > 1) std::ranges::copy(parameters_[node.parameters[1]], sums);
      ForEachTap(node.window, pixel, [&](int64_t tap, int64_t at) {
        for (int64_t in = 0; in < ins; ++in) {
          const double value = x[at + in] * scales[in];
          const double* const row = &weights[(tap * ins + in) * outs];
          for (int64_t out = 0; out < outs && value != 0; ++out) sums[out] += value * row[out];
        }
      });
    }
  });
  return y;
}

WideModel::Array WideModel::Output(int index, const std::vector<Array>& values) const {
  const Node& node = graph_.nodes[index];
  const Array& x = values[node.inputs[0]];
  if (!node.parameters.empty()) return Linear(index, x);
  const auto& [source, factor] = selections_[index];
  const int64_t channels = node.window.in_channels;
  Array y(rows_ * node.size());
  for (int64_t i = 0; i < std::ssize(y); ++i) {
    if (node.kind == v1::Layer::kSigmoid) {
      y[i] = 1 / (1 + std::exp(-x[i]));
    } else if (node.kind == v1::Layer::kSoftplus) {
      y[i] = WideSoftplus(x[i]);
    } else if (node.kind == v1::Layer::kTanh) {
      y[i] = std::tanh(x[i]);
    } else if (node.kind == v1::Layer::kAvgPool) {
      ForEachTap(node.window, i / channels,
                 [&](int64_t, int64_t at) { y[i] += x[at + i % channels]; });
      y[i] /= static_cast<double>(node.window.taps());
    } else if (node.kind == v1::Layer::kAdd) {
      for (const int input : node.inputs) y[i] += values[input][i];
    } else {
      y[i] = x[source.empty() ? i : source[i]] * (factor.empty() ? 1 : factor[i]);
    }
  }
  return y;
}

WideModel::Array WideModel::LossTerms(const Array& outputs) const {
  const int64_t n = graph_.output().size();
  const bool sums = graph_.classifies() || graph_.loss == LossKind::kSumSquaredError;
  Array terms(targets_.size());
  for (int64_t i = 0; i < std::ssize(terms); ++i) {
    const double target = targets_[i];
    if (graph_.classifies()) {
      const std::span<const double> row(&outputs[i * n], n);
      const double largest = std::ranges::max(row);
      for (const double x : row) terms[i] += std::exp(x - largest);
      terms[i] = std::log(terms[i]) + (largest - row[static_cast<size_t>(target)]);
    } else if (graph_.loss == LossKind::kSigmoidCrossEntropy) {
      terms[i] = (1 - target) * WideSoftplus(outputs[i]) + target * WideSoftplus(-outputs[i]);
    } else {
      terms[i] = (outputs[i] - target) * (outputs[i] - target);
    }
    terms[i] /= static_cast<double>(sums ? rows_ : rows_ * n);
  }
  return terms;
}

}  // namespace samesum
