#ifndef SAMESUM_MODEL_CHECKS_WIDE_MODEL_H_
#define SAMESUM_MODEL_CHECKS_WIDE_MODEL_H_

#include <cstdint>
#include <vector>

#include "formats/tensor.h"
#include "model/data/examples.h"
#include "model/graph/graph.h"

namespace samesum {

// A graph's forward pass in binary64, from its operators' twins.
class WideModel {
 public:
  using Array = ops::WideCall::Array;

  // Takes `batch` as that of `step`. `pinned` has each node's value in one float32 pass. The
  // references must outlive the model.
  WideModel(const Graph& graph, const Tensors& weights, const Batch& batch, int64_t step,
            const std::vector<Array>& pinned, Team& team);

  Array& parameter(size_t index) { return parameters_[index]; }

  // `values` are by node.
  Array Output(int node, const std::vector<Array>& values) const {
    return Call(graph_.nodes[node], values, texts_);
  }
  // They add up to the batch's loss.
  Array LossTerms(const std::vector<Array>& values) const;

 private:
  // `last` is the input that follows the nodes, if the operator has one.
  Array Call(const Node& node, const std::vector<Array>& values, const Array& last) const;

  const Graph& graph_;
  const std::vector<Array>& pinned_;
  const ops::WideCall call_;
  const double divisor_;
  std::vector<Array> parameters_;
  const Array targets_;
  const Array texts_;
};

// One side of all rows of a batch.
WideModel::Array Widened(const Graph& graph, const Batch& batch, Side side);

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_WIDE_MODEL_H_
