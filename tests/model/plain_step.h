// A step's gradients the slow way: a grain at a time, with a fresh array for everything. It shares
// the layers with Replica, and nothing of its buffers, passes, partial sums or threads.

#ifndef SAMESUM_TESTS_MODEL_PLAIN_STEP_H_
#define SAMESUM_TESTS_MODEL_PLAIN_STEP_H_

#include <vector>

#include "formats/tensor.h"
#include "kernels/isa.h"
#include "model/examples.h"
#include "model/layer.h"
#include "tests/support/files.h"

namespace samesum {

class PlainStep {
 public:
  using Array = std::vector<float>;

  PlainStep(const Graph& graph, const Tensors& weights, const Examples& examples, int64_t step)
      : graph_(graph), examples_(examples), step_(step), by_grain_(graph.parameters.size()) {
    for (const Parameter& parameter : graph.parameters) {
      weights_.push_back(weights.at(parameter.name).ToFloats());
    }
    layers_ = Must(MakeLayers(graph, device_));
    for (size_t node = 1; node < layers_.size(); ++node) {
      std::vector<float*> own;
      for (const int i : graph.nodes[node].parameters) own.push_back(weights_[i].data());
      layers_[node]->DeriveParameters(own, {});
      layers_[node]->SetParameters(own, {});
    }
    for (int64_t row = 0; row < examples.rows(); row += graph.job.grain()) {
      RunGrain({row, std::min(row + graph.job.grain(), examples.rows())});
    }
  }

  float loss() const { return Mean(row_losses_)[0]; }
  Array gradient(size_t parameter) const {
    Array mean = Mean(by_grain_[parameter]);
    const Parameter& tensor = graph_.parameters[parameter];
    if (tensor.normalized) layers_[tensor.node]->FinishGradients(std::vector{mean.data()}, 1, {});
    return mean;
  }

 private:
  static Array Tree(std::span<const Array> arrays) {
    if (arrays.size() == 1) return arrays[0];
    const size_t left = std::bit_floor(arrays.size() - 1);
    Array sum = Tree(arrays.first(left));
    const Array right = Tree(arrays.subspan(left));
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += right[i];
    return sum;
  }

  Array Mean(const std::vector<Array>& arrays) const {
    Array mean = Tree(arrays);
    for (float& value : mean) value /= static_cast<float>(examples_.rows());
    return mean;
  }

  void RunGrain(Range rows) {
    const int64_t n = rows.size();
    const int last = static_cast<int>(graph_.nodes.size()) - 1;
    std::vector<Array> values = {examples_.inputs.Rows(rows).ToFloats()};
    for (int i = 1; i <= last; ++i) {
      values.emplace_back(n * graph_.nodes[i].size());
      std::vector<const float*> x;
      for (const int input : graph_.nodes[i].inputs) x.push_back(values[input].data());
      layers_[i]->Forward({n, rows.begin, step_}, x, values[i].data());
    }

    std::vector<std::vector<Array>> received(last + 1);
    Array losses(n);
    device_.Loss(graph_.loss, n, graph_.output().size(), values[last].data(),
                 examples_.targets->Rows(rows).ToFloats().data(), losses.data(),
                 received[last].emplace_back(values[last].size()).data());
    for (const float loss : losses) row_losses_.push_back({loss});

    for (int i = last; i > 0; --i) {
      const Node& node = graph_.nodes[i];
      if (!node.trained) continue;
      const Array dy = Tree(received[i]);
      std::vector<float*> gradients;
      gradients.reserve(node.parameters.size());
      for (const int k : node.parameters) {
        gradients.push_back(by_grain_[k].emplace_back(weights_[k].size()).data());
      }
      layers_[i]->ParameterGradients(n, graph_.job.grain(), values[node.inputs[0]].data(),
                                     dy.data(), {}, gradients);
      for (const int input : node.inputs) {
        if (!graph_.nodes[input].trained) continue;
        Array dx(values[input].size());
        layers_[i]->InputGradient({n, rows.begin, step_}, values[input].data(), values[i].data(),
                                  dy.data(), dx.data());
        received[input].insert(received[input].begin(), dx);
      }
    }
  }

  const Graph& graph_;
  const Examples& examples_;
  const int64_t step_;
  const Device& device_ = *CpuDevices().back();
  std::vector<Array> weights_;
  Layers layers_;
  std::vector<Array> row_losses_;
  std::vector<std::vector<Array>> by_grain_;  // By parameter.
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_PLAIN_STEP_H_
