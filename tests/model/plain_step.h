// A step's gradients the slow way: a grain at a time, with a fresh array for everything. It shares
// the operators with Replica, and nothing of its buffers, passes, partial sums or threads.

#ifndef SAMESUM_TESTS_MODEL_PLAIN_STEP_H_
#define SAMESUM_TESTS_MODEL_PLAIN_STEP_H_

#include <vector>

#include "formats/tensor.h"
#include "kernels/isa.h"
#include "model/data/examples.h"
#include "ops/cases.h"
#include "tests/support/files.h"

namespace samesum {

class PlainStep {
 public:
  using Array = std::vector<float>;

  PlainStep(const Graph& graph, const Tensors& weights, const Examples& examples, int64_t step)
      : graph_(graph),
        weights_(weights),
        batch_(Batch::All(examples)),
        step_(step),
        by_grain_(graph.parameters.size()) {
    for (int64_t row = 0; row < examples.rows(); row += graph.job.grain()) {
      RunGrain({row, std::min(row + graph.job.grain(), examples.rows())});
    }
  }

  float loss() const { return Tree(row_losses_)[0] / batch_.Divisor(graph_); }

  Array gradient(size_t parameter) const {
    std::vector<Array> by_reader;
    for (const auto& [reader, grains] : by_grain_[parameter]) by_reader.push_back(Tree(grains));
    Array mean = Tree(by_reader);
    const Parameter& tensor = graph_.parameters[parameter];
    for (float& value : mean)
      value /= tensor.momentum ? static_cast<float>(batch_.rows()) : batch_.Divisor(graph_);
    if (!tensor.finished_by_operator) return mean;
    Array values = weights_.at(tensor.name).ToFloats();
    const auto state = Must(graph_.nodes[tensor.node].op->Prepare(device_, {}));
    state->DeriveParameters(std::vector{values.data()}, {});
    state->FinishGradients(std::vector{mean.data()}, 1, {});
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

  Array SideOf(Side side, Range rows) const {
    Array values(rows.size() * RowSize(graph_, side));
    batch_.Gather(graph_, side, rows, values.data());
    return values;
  }

  ops::Results Run(const Node& node, Range rows, const std::vector<Array>& values,
                   const Array& dy = {}) const {
    ops::Operands operands{.rows = rows.size(),
                           .first_row = rows.begin,
                           .grain = graph_.job.grain(),
                           .step = step_,
                           .output_gradient = dy,
                           .whole_batch = false};
    for (const int input : node.inputs) operands.inputs.push_back(values[input]);
    if (node.reads_texts) operands.inputs.push_back(SideOf(Side::kTexts, rows));
    if (node.signature().is_loss) operands.inputs.push_back(SideOf(Side::kTargets, rows));
    for (const int i : node.parameters)
      operands.parameters.push_back(weights_.at(graph_.parameters[i].name).ToFloats());
    return Must(ops::RunOnce(*node.op, device_, operands));
  }

  void RunGrain(Range rows) {
    const int last = static_cast<int>(graph_.nodes.size()) - 1;
    std::vector<Array> values = {SideOf(Side::kInputs, rows)};
    for (int i = 1; i <= last; ++i) values.push_back(Run(graph_.nodes[i], rows, values).output);

    const ops::Results loss = Run(graph_.loss, rows, values);
    std::vector<Array> terms;
    for (const float term : loss.output) {
      terms.push_back({term});
      if (std::ssize(terms) == graph_.loss.size())
        row_losses_.push_back(Tree(std::exchange(terms, {})));
    }

    std::vector<std::vector<Array>> received(last + 1);
    received[last] = {loss.input_gradients[0]};
    for (int i = last; i > 0; --i) {
      const Node& node = graph_.nodes[i];
      if (!node.trained) continue;
      const ops::Results back = Run(node, rows, values, Tree(received[i]));
      for (size_t k = 0; k < node.parameters.size(); ++k)
        by_grain_[node.parameters[k]][i].push_back(back.parameter_gradients[k]);
      for (size_t k = node.inputs.size(); k-- > 0;) {
        std::vector<Array>& gradients = received[node.inputs[k]];
        gradients.insert(gradients.begin(), back.input_gradients[k]);
      }
    }
  }

  const Graph& graph_;
  const Tensors weights_;
  const Batch batch_;
  const int64_t step_;
  const Device& device_ = *CpuDevices().back();
  std::vector<Array> row_losses_;
  std::vector<std::map<int, std::vector<Array>>>
      by_grain_;  // By parameter, and by the node that reads it.
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_PLAIN_STEP_H_
