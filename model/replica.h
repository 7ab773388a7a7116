#ifndef SAMESUM_MODEL_REPLICA_H_
#define SAMESUM_MODEL_REPLICA_H_

#include <memory>
#include <vector>

#include "base/team.h"
#include "formats/checkpoint.h"
#include "model/feed.h"
#include "model/parameters.h"
#include "model/partial_sums.h"
#include "model/pass.h"
#include "model/peers.h"

namespace samesum {

// One copy of a model, and the workers that share it: the threads of a team. Their number, like
// that of the peers, changes no bit. Not thread-safe.
class Replica {
 public:
  // `device` and `team` must outlive the replica.
  static absl::StatusOr<std::unique_ptr<Replica>> Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start);

  ~Replica();

  const Graph& graph() const { return graph_; }

  // The last step taken.
  int64_t step() const { return step_; }

  // Takes the next step. A non-finite one counts, but changes no weight, and is run again to find
  // its source. After an error the replica is as it was before. `next` is the batch of the step
  // after, if it is known.
  absl::StatusOr<v1::StepResult> Step(const Batch& batch, Peers& peers,
                                      const Batch* next = nullptr);

  absl::StatusOr<Checkpoint> Save() const;

  // The last layer's outputs, for inputs that passed CheckInputs.
  absl::StatusOr<Tensor> Predict(const Tensor& inputs);

  absl::StatusOr<v1::Evaluation> Evaluate(const Examples& examples);

 private:
  struct Worker {
    Pass pass;
    PartialSums sums;
    NonFinite in_data;
    NonFinite unwanted;  // For checks that only make NaNs canonical.
  };

  // What a deferred layer keeps of this replica's rows.
  struct Kept {
    DeviceArray x;
    DeviceArray dy;
  };

  Replica(Graph graph, const Device& device, Team& team);

  absl::Status Allocate();

  // Runs `work` on every worker, in the exact floating-point mode.
  void OnWorkers(absl::FunctionRef<void(Worker&, Share)> work);

  // Calls `use(worker, rows)` after the forward pass of each few rows, on all workers at once.
  absl::Status ForwardAll(const Batch& batch, absl::FunctionRef<void(Worker&, Range)> use);

  // The places of a node's parameters in a flat array. Valid until this thread's next call.
  std::span<float* const> ParametersIn(float* flat, int node) const;

  Range RowsOf(Range grains, const Batch& batch) const;
  void ShowWeightsToLayers();
  void RunGrains(const Batch& batch, Range run, Worker& worker, Share share);
  absl::Status SumSubtrees(const Batch& batch, Range run);
  absl::StatusOr<v1::NonFiniteSource> FindSource(const Batch& batch, Range run, Peers& peers);

  const Graph graph_;
  const Layout layout_;
  const Device& device_;
  Team& team_;
  int64_t step_ = 0;
  int64_t pass_grains_ = 1;
  const bool derives_ = std::ranges::any_of(graph_.parameters, &Parameter::normalized);

  Layers layers_;
  std::optional<PassPlan> plan_;
  std::optional<Parameters> parameters_;
  std::optional<Feed> feed_;
  std::vector<Worker> workers_;
  NonFinite in_loss_;
  std::vector<Kept> kept_;  // By node.

  // A flat sum for each subtree of this replica's run.
  std::vector<DeviceArray> sum_arrays_;
  std::vector<float*> sums_;
  std::vector<Addend> addends_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_REPLICA_H_
