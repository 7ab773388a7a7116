#ifndef SAMESUM_MODEL_TRAIN_REPLICA_H_
#define SAMESUM_MODEL_TRAIN_REPLICA_H_

#include <functional>
#include <memory>
#include <vector>

#include "base/team.h"
#include "formats/runs/checkpoint.h"
#include "model/checks/agreement.h"
#include "model/checks/shard_audit.h"
#include "model/data/prefetcher.h"
#include "model/train/balancer.h"
#include "model/train/gradients.h"
#include "model/train/parameters.h"
#include "model/train/peers.h"

namespace samesum {

// None changes a bit of a run that is computed correctly.
struct ReplicaOptions {
  double audit_share = 0;
  Tamper tamper;
  std::optional<bool> shared_passes;   // See Layout.
  std::optional<int64_t> pass_grains;  // For tests. See StepSizes.
  // See Parameters. Arrays of this size are not copied to settle a dispute either.
  int64_t large_state_bytes = kLargeStateBytes;
  // For each 64 MiB of a checkpoint: long enough for them to reach a coordinator nearby.
  std::chrono::milliseconds loan_timeout = std::chrono::seconds(2);
  // If all replicas say so, they get grains by their speed. See Balancer, which allocates a little
  // up to 20 times a second.
  bool grains_by_speed = false;
  // Without one, it holds the whole model. With one, it works only among the other shards.
  std::optional<Shard> shard;
  // For the sums that go to other replicas, in place of the device's own memory. Not for those of a
  // large model, which gain more from huge pages.
  Allocator allocate_sent;
};

// Seconds of steps, by what a replica was doing. On a GPU they are by its own clock, and `reduce`
// is only what the backward pass did not hide.
struct PhaseTimes {
  double compute = 0;
  double reduce = 0;
  double update = 0;
  double agree = 0;
  double idle = 0;  // The part of `compute` in which an average worker waited for the slowest.
};

// One copy of a model, or one shard of it, and the workers that share it: the threads of a team.
// Their number, like that of the peers, changes no bit. Not thread-safe.
class Replica final : private StepRunner {
 public:
  // `device` and `team` must outlive the replica.
  static absl::StatusOr<std::unique_ptr<Replica>> Create(Graph graph, const Device& device,
                                                         Team& team, const Checkpoint& start,
                                                         ReplicaOptions options = {});
  ~Replica();

  const Graph& graph() const { return graph_; }
  // The most of the device's memory that a step takes, besides its data.
  double memory_bytes() const { return gradients_->sizes().memory_bytes; }
  const std::optional<Shard>& shard() const { return options_.shard; }
  // The last step taken.
  int64_t step() const { return step_; }

  // Gives the batch of the step after the one at hand: null if there is none, and nothing if it has
  // yet to come. A replica on a GPU asks while it waits for its work, and sends the rows ahead.
  using NextBatch = std::function<std::optional<const Batch*>()>;

  // Takes the next step, once all replicas agree on it. A non-finite one counts, but changes no
  // weight. After an error the step has not been taken. Once its buffers have grown to their size,
  // a sound step allocates nothing, except in a shard.
  absl::Status Advance(const Batch& batch, Peers& peers, const NextBatch& next = {});
  // The same, and the message that describes the step.
  absl::StatusOr<v1::StepResult> Step(const Batch& batch, Peers& peers, const NextBatch& next = {});

  // Of the latest step: its audited grains, who had which, and its gradients' norm before clipping.
  std::span<const int64_t> audited() const { return audits_.grains(); }
  const Assignment& assignment() const { return *assignment_; }
  absl::StatusOr<double> GradientNorm();
  // All replicas of a group must, once one of them has not taken the same steps with the others.
  void ForgetPeers();

  // From now on, a step under a loss of tokens also gathers its targets' log-probabilities,
  void KeepLogProbs() { keeps_log_probs_ = graph_.counts_tokens(); }
  // which these are, in the targets' shape. Empty unless they are kept.
  const std::optional<Tensor>& log_probs() const { return log_probs_; }
  // On the device, until the next step. A shard has them only after all shards have called the
  // second, and then only if it has said that it will `want` them.
  float* weights(int parameter) const { return gradients_->weights(parameter); }
  absl::Status GatherWeights(Peers& peers, bool want);

  // Since the last call.
  std::vector<v1::Divergence> TakeDivergences() { return std::exchange(agreement_.findings(), {}); }
  PhaseTimes TakeTimes();

  // Unavailable, with a divergence, if the state is no longer the one that was agreed on.
  // `rank` is this replica's. A shard gives pieces.
  absl::StatusOr<Checkpoint> Save(int rank = 0, Frozen frozen = Frozen::kIncluded);
  // Whether it still is.
  bool IsIntact() { return parameters_->HashAfresh().ok() && StaleTensor().empty(); }
  // The digests of the weights and the state, as a ledger line would have them.
  v1::StepResult DescribeState() const;

  // The last layer's outputs, for inputs that passed CheckInputs. All shards call these together,
  // with their `peers`.
  absl::StatusOr<Tensor> Predict(const Tensor& inputs, Peers* peers = nullptr);
  absl::StatusOr<v1::Evaluation> Evaluate(const Examples& examples, Peers* peers = nullptr);

 private:
  Replica(Graph graph, const Device& device, Team& team, ReplicaOptions options);

  absl::StatusOr<Vote> Run(bool again) override;
  Pace OwnPace() override;
  absl::StatusOr<Evidence> OwnEvidence() override;
  absl::StatusOr<Evidence> SharedEvidence() override;
  std::optional<v1::Divergence> Unrepeated() override { return unrepeated_; }
  absl::StatusOr<int64_t> DisputedGrain() override;
  absl::StatusOr<Evidence> Recompute(int64_t grain) override {
    return gradients_->Recompute(grain);
  }
  bool HasCopies() override { return !options_.shard; }
  std::vector<NamedArray> AgreedState() override { return parameters_->Committed(); }
  BetaPowers& AgreedPowers() override { return parameters_->committed_powers(); }
  std::string StaleTensor() override { return parameters_->StaleTensor(); }

  absl::StatusOr<StepSizes> FitStep();
  absl::Status Meet(Peers* peers);
  void ExposeState();
  void ExposeSaved(Tensors& tensors) const;
  absl::Status QueueStep();
  void SendAhead();
  absl::Status CheckOwnRows();
  absl::Status Commit();
  absl::Status GatherLogProbs();
  absl::StatusOr<v1::NonFiniteSource> FindSource();

  const Graph graph_;
  const Layout layout_;
  const Device& device_;
  Team& team_;
  const ReplicaOptions options_;
  std::optional<size_t> exposed_;  // The first that the optimizer moves here.
  const bool finished_by_operators_ =
      std::ranges::any_of(graph_.parameters, &Parameter::finished_by_operator);
  bool met_ = false;
  int64_t step_ = 0;

  AuditPlan audits_{layout_, options_.audit_share};
  std::unique_ptr<Program> program_;
  std::optional<ShardLayout> shards_;
  std::optional<ShardAudit> shard_audit_;
  std::optional<Parameters> parameters_;
  std::unique_ptr<Gradients> gradients_;
  std::optional<Prefetcher> prefetcher_;
  Agreement agreement_{device_};
  Balancer balancer_{layout_.shared};
  // The device's clock, around the last commit and then through the step at hand.
  struct Readings {
    double committing, committed, started, computed, reduced, updated;
  } clock_{};
  PhaseTimes times_;
  double agree_seconds_taken_ = 0;

  // The step at hand.
  Batch batch_;
  const NextBatch* next_ = nullptr;
  Peers* peers_ = nullptr;
  const Assignment* assignment_ = nullptr;
  double compute_before_ = 0;  // In times_.
  std::optional<v1::Divergence> unrepeated_;
  Evidence audited_shards_;
  float loss_ = 0;
  NonFinite in_loss_;
  NonFinite found_;
  std::optional<v1::NonFiniteSource> source_;
  bool keeps_log_probs_ = false;
  std::vector<float> own_log_probs_;
  std::optional<Tensor> log_probs_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_REPLICA_H_
