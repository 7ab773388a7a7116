#ifndef SAMESUM_MODEL_GRAPH_PROGRAM_H_
#define SAMESUM_MODEL_GRAPH_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "model/graph/plan.h"
#include "model/graph/threads.h"

namespace samesum {

// A graph on one device: the plans of its passes, and what its operators keep. All passes share it.
class Program {
 public:
  struct Options {
    bool shared = false;    // Threads share each pass.
    bool decoding = false;  // There is none but Pass::Decode.
    // A node gets its parameters before each use, so nodes of one shape can share what they keep.
    bool parameters_in_turn = false;
  };
  // `graph` and `device` must outlive the program.
  static absl::StatusOr<std::unique_ptr<Program>> Create(const Graph& graph, const Device& device,
                                                         Options options);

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
  // The same for one node, which no pass may be using.
  void SetParametersOf(int node, const PassThreads& threads,
                       absl::FunctionRef<float*(int parameter)> place_of);

 private:
  Program(const Graph& graph, const Device& device) : graph_(graph), device_(device) {}

  const Graph& graph_;
  const Device& device_;
  std::vector<PassPlan> plans_;
  std::vector<std::shared_ptr<ops::OperatorState>> states_;
  std::vector<std::vector<float*>> parameters_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_PROGRAM_H_
