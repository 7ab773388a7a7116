#ifndef SAMESUM_MODEL_GRAPH_PROGRAM_H_
#define SAMESUM_MODEL_GRAPH_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/graph/plan.h"

namespace samesum {

// A graph on one device: the plans of its passes, and what its operators keep. All passes share it.
class Program {
 public:
  // `graph` and `device` must outlive the program. `shared` says that threads share each pass, and
  // `decoding` that there is none but Pass::Decode.
  static absl::StatusOr<std::unique_ptr<Program>> Create(const Graph& graph, const Device& device,
                                                         bool shared, bool decoding = false);

  const Graph& graph() const { return graph_; }
  const Device& device() const { return device_; }
  const PassPlan& plan(PassPlan::Mode mode) const { return plans_[mode]; }
  // In the largest plan.
  int64_t floats_per_row() const;

  // By node.
  const ops::OperatorState* state(int node) const { return states_[node].get(); }
  std::span<float* const> parameters(int node) const { return parameters_[node]; }

  // Whenever the parameters have changed or moved. No pass may run meanwhile.
  void SetParameters(Team& team, absl::FunctionRef<float*(int parameter)> place_of);

 private:
  Program(const Graph& graph, const Device& device) : graph_(graph), device_(device) {}

  const Graph& graph_;
  const Device& device_;
  std::vector<PassPlan> plans_;
  std::vector<std::unique_ptr<ops::OperatorState>> states_;
  std::vector<std::vector<float*>> parameters_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_PROGRAM_H_
