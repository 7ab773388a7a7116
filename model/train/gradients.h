#ifndef SAMESUM_MODEL_TRAIN_GRADIENTS_H_
#define SAMESUM_MODEL_TRAIN_GRADIENTS_H_

#include <cstdint>
#include <optional>

#include "model/checks/non_finite.h"
#include "model/train/peers.h"
#include "model/train/step_context.h"

namespace samesum {

// Directs a replica's passes: in a step, from its grains to the sum of all replicas' gradients.
// What it reports is there after the device's next Wait. All replicas make the calls that take
// peers together. Not thread-safe.
class Gradients {
 public:
  virtual ~Gradients() = default;

  virtual const StepSizes& sizes() const = 0;

  // Comes first in a new group. The calls below refer to these peers.
  virtual absl::Status Meet(Peers& /*peers*/) { return absl::OkStatus(); }
  // Once the weights have changed. With `in_doubt`, no copy of any weight is trusted.
  virtual void FollowWeights(bool in_doubt) = 0;

  // `computed` gets the device's clock when the replica's own grains are through. The calls below
  // refer to the latest `task`, whose parts must still be there.
  virtual absl::Status Compute(const StepTask& task, Peers& peers, double* computed) = 0;
  // On the device: the sum of all rows' losses, and the gradients that Parameters takes.
  virtual float* loss() const = 0;
  virtual float* sum() const = 0;
  // See OperatorState::FinishGradients.
  virtual absl::Status FinishByOperators(float divisor) = 0;

  // What this replica could not repeat.
  virtual std::optional<v1::Divergence> Unrepeated() const = 0;
  virtual NonFinite in_data() const = 0;
  // Before `computed`: what a worker waited for the slowest, on average, and for other replicas.
  struct Waits {
    double for_workers = 0;
    double for_peers = 0;
  };
  virtual Waits waits() const = 0;

  // Calls `use(grain, balance)` for each audit that this replica took part in.
  virtual void ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const = 0;
  // The audits' digests, and then the partial sums.
  virtual Evidence CollectEvidence() const = 0;
  // All replicas call these two together.
  virtual absl::StatusOr<Evidence> Recompute(int64_t grain) = 0;
  virtual absl::Status Retrace(SourceFinder& finder) = 0;

  // Takes the rows forward, and calls `use(pass, rows)` after each few, perhaps from several
  // threads at once. Shards share the rows among them, and then complete their results by
  // MergeRows.
  virtual absl::Status Forward(const Batch& batch,
                               absl::FunctionRef<void(const Pass&, Range)> use) = 0;
  virtual absl::Status MergeRows(std::span<float> /*results*/) { return absl::OkStatus(); }

  // Until the weights change, those who say that they `want` them have all at `weights`.
  virtual absl::Status GatherWeights(bool /*want*/) { return absl::OkStatus(); }
  virtual float* weights(int parameter) const = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_GRADIENTS_H_
