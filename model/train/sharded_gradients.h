#ifndef SAMESUM_MODEL_TRAIN_SHARDED_GRADIENTS_H_
#define SAMESUM_MODEL_TRAIN_SHARDED_GRADIENTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "model/checks/grain_digests.h"
#include "model/checks/rechecks.h"
#include "model/train/gathered_weights.h"
#include "model/train/gradient_shard.h"
#include "model/train/gradients.h"

namespace samesum {

// For a process that holds a shard of the model, and gets the sum for that. All take their passes
// in Rounds. One that has no rows in a round still goes through its events.
class ShardedGradients final : public Gradients {
 public:
  // The references, and what `context` refers to, must outlive the result.
  static absl::StatusOr<std::unique_ptr<Gradients>> Create(const StepContext& context, Shard shard,
                                                           const ShardLayout& layout,
                                                           const Parameters& parameters,
                                                           ShardAudit& audit);

  const StepSizes& sizes() const override { return context_.sizes; }
  absl::Status Meet(Peers& peers) override;
  void FollowWeights(bool in_doubt) override { weights_.Forget(in_doubt); }

  absl::Status Compute(const StepTask& task, Peers& peers, double* computed) override;
  float* loss() const override { return loss_.get(); }
  float* sum() const override { return shard_.sum(); }
  absl::Status FinishByOperators(float divisor) override;

  std::optional<v1::Divergence> Unrepeated() const override;
  NonFinite in_data() const override { return in_data_; }
  Waits waits() const override { return {.for_peers = waited_seconds_}; }

  void ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const override;
  Evidence CollectEvidence() const override;
  absl::StatusOr<Evidence> Recompute(int64_t grain) override;
  absl::Status Retrace(SourceFinder& finder) override;

  absl::Status Forward(const Batch& batch,
                       absl::FunctionRef<void(const Pass&, Range)> use) override;
  absl::Status MergeRows(std::span<float> results) override {
    return context_.peers->Merge(results);
  }
  absl::Status GatherWeights(bool want) override;
  float* weights(int parameter) const override { return weights_.whole(parameter); }

 private:
  ShardedGradients(const StepContext& context, Shard shard, const ShardLayout& layout,
                   const Parameters& parameters, ShardAudit& audit);

  // Returns the number of rounds that the audits take.
  size_t PlanAudits();
  // `work` is a pass over `rows`. If there are none, its events still happen.
  void TakeRound(PassPlan::Mode mode, Range rows, absl::FunctionRef<void()> work,
                 absl::FunctionRef<void(int node)> on_gradients);
  absl::Status Train(const Rounds::Round& round);
  // As the auditor. Without an `audit`, only others are.
  absl::Status Audit(std::optional<size_t> audit);
  // For the audits of grains among `rows`, of which this rank is the `owner` or not. For node 0,
  // `dy` is the losses.
  void HashRows(Range rows, bool owner, int node, const View& x, const View& dy);
  void WriteGradients(int node);
  absl::Status Wait();

  PeerQueue queue_;
  ShardContext context_;
  ShardAudit& shard_audit_;
  std::vector<std::vector<Pass::Event>> events_;  // By mode.
  std::optional<Pass> pass_;
  GatheredWeights weights_{context_};
  GradientShard shard_{context_, shard_audit_};
  GrainDigests digests_{context_.graph(), context_.layout, context_.device(),
                        context_.whole_team()};
  Rechecks rechecks_{context_.layout, context_.device(), context_.whole_team()};
  DeviceArray loss_;
  DeviceArray finished_;              // For the largest unit that an operator finishes.
  std::vector<int64_t> pass_grains_;  // By rank.

  // The step at hand.
  std::optional<Rounds> rounds_;
  std::vector<float> losses_;  // By row.
  NonFinite in_data_;
  NonFinite ignored_;
  double waited_seconds_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARDED_GRADIENTS_H_
