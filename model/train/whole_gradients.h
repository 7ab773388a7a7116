#ifndef SAMESUM_MODEL_TRAIN_WHOLE_GRADIENTS_H_
#define SAMESUM_MODEL_TRAIN_WHOLE_GRADIENTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/checks/sent_digests.h"
#include "model/checks/sum_audit.h"
#include "model/train/gradients.h"
#include "model/train/grain_runner.h"
#include "model/train/parameters.h"
#include "model/train/peer_queue.h"

namespace samesum {

// For a replica that holds the whole model, and gets the whole sum.
class WholeGradients final : public Gradients {
 public:
  // The references, and what `context` refers to, must outlive the result.
  static absl::StatusOr<std::unique_ptr<Gradients>> Create(const StepContext& context,
                                                           const Parameters& parameters);

  const StepSizes& sizes() const override { return context_.sizes; }
  void FollowWeights(bool in_doubt) override;

  absl::Status Compute(const StepTask& task, Peers& peers, double* computed) override;
  float* loss() const override { return sum() + Layout::kLoss; }
  float* sum() const override { return sums_.sums()[0]; }
  absl::Status FinishByOperators(float divisor) override;

  std::optional<v1::Divergence> Unrepeated() const override;
  NonFinite in_data() const override;
  Waits waits() const override;

  void ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const override;
  Evidence CollectEvidence() const override;
  absl::StatusOr<Evidence> Recompute(int64_t grain) override {
    return runners_[0]->Recompute(grain);
  }
  absl::Status Retrace(SourceFinder& finder) override;

  absl::Status Forward(const Batch& batch,
                       absl::FunctionRef<void(const Pass&, Range)> use) override;
  float* weights(int parameter) const override { return parameters_.committed(0, parameter); }

 private:
  WholeGradients(const StepContext& context, const Parameters& parameters)
      : context_(context), parameters_(parameters) {}

  absl::Status RunStages();
  absl::Status Send(Range part);
  void OnRunners(absl::FunctionRef<void(GrainRunner&, Share)> work);
  bool HadHelp(Range grains) const;
  void CompleteSums(const Layout::Stage& stage);
  void AddAllTied();

  StepContext context_;
  const Parameters& parameters_;
  Peers* peers_ = nullptr;
  Claims claims_{context_.team.size()};
  DeferredGradients deferred_{context_};
  std::vector<std::unique_ptr<GrainRunner>> runners_;
  // By runner.
  std::vector<const PartialSums*> partial_sums_;
  std::vector<const PartialSums*> window_sums_;
  std::vector<double> seconds_;
  SubtreeSums sums_{context_.device(), context_.layout.size, context_.layout.shared,
                    context_.allocate_sent};
  SumAudit sum_audit_{context_};
  SentDigests sent_{context_};
  Rechecks rechecks_{context_.layout, context_.device(), context_.whole_team()};
  std::vector<float*> tied_;
  std::vector<float*> sent_parts_;  // For the queue's calls.
  PeerQueue queue_{context_.device()};
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_WHOLE_GRADIENTS_H_
