#ifndef SAMESUM_MODEL_CHECK_WIDE_MODEL_H_
#define SAMESUM_MODEL_CHECK_WIDE_MODEL_H_

#include <vector>

#include "base/team.h"
#include "model/graph.h"

namespace samesum {

// A model's forward pass in binary64, written apart from the layers that it checks.
//
// It is held to one float32 pass: each ReLU, pool and top-k keeps the choices that that pass's
// values imply. So it is smooth, and a difference across a kink raises no alarm.
class WideModel {
 public:
  using Array = std::vector<double>;

  // `values` are that pass's, by node, at `step`. `graph` and `team` must outlive the model.
  WideModel(const Graph& graph, std::vector<Array> parameters, const std::vector<Array>& values,
            Array targets, int64_t step, Team& team);

  Array& parameter(size_t index) { return parameters_[index]; }

  // Computes a node from the values of its inputs.
  Array Output(int index, const std::vector<Array>& values) const;
  // Terms that add up to the batch's loss: one for each row, or for each output.
  Array LossTerms(const Array& outputs) const;

 private:
  // For a layer that only selects: output i is factor[i] times input source[i].
  struct Selection {
    std::vector<int64_t> source;  // Empty if it is i.
    std::vector<float> factor;    // Empty if it is 1.
  };

  Selection Select(int index, const Array& x, int64_t step) const;
  Array Linear(int index, const Array& x) const;

  const Graph& graph_;
  std::vector<Array> parameters_;
  const Array targets_;
  const int64_t rows_;
  Team& team_;
  std::vector<Selection> selections_;  // By node.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECK_WIDE_MODEL_H_
