#ifndef SAMESUM_MODEL_TRAIN_GRADIENTS_H_
#define SAMESUM_MODEL_TRAIN_GRADIENTS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/checks/sent_digests.h"
#include "model/checks/sum_audit.h"
#include "model/train/grain_runner.h"

namespace samesum {

// Directs a replica's part of a step, from its grains to the sum of all replicas' gradients. What
// it reports is there after the device's next Wait. Not thread-safe.
class Gradients {
 public:
  // What `context` refers to must outlive the result.
  static absl::StatusOr<std::unique_ptr<Gradients>> Create(const StepContext& context);

  const StepSizes& sizes() const { return context_.sizes; }

  // Calls `complete(part, last)` as each part of the sums is, where `last` says that no work is
  // left. The calls below refer to the latest `task`, whose parts must still be there.
  absl::Status Compute(const StepTask& task, absl::FunctionRef<void(Range, bool)> complete);
  // A flat sum for each subtree of the replica's run, and at least one array.
  std::span<float* const> sums() const { return sums_.sums(); }
  // Once the first has the sum of all replicas, which call this together: ends the audits, and adds
  // up the gradients of each tied parameter.
  absl::Status Finish(Peers& peers);

  // What this replica could not repeat.
  std::optional<v1::Divergence> Unrepeated() const;
  NonFinite in_data() const;
  // What a worker waited for the slowest, on average.
  double idle_seconds() const;

  // Calls `use(grain, balance)` for each audit that this replica took part in.
  void ForEachAudit(absl::FunctionRef<void(int64_t, uint64_t)> use) const;
  // The audits' digests, and then the partial sums.
  Evidence CollectEvidence() const;
  absl::StatusOr<Evidence> Recompute(int64_t grain) { return runners_[0]->Recompute(grain); }
  void Retrace(SourceFinder& finder);

  // Calls `work(pass, share)` with each pass, all at once.
  void OnPasses(absl::FunctionRef<void(Pass&, Share)> work);

 private:
  explicit Gradients(const StepContext& context) : context_(context) {}

  void OnRunners(absl::FunctionRef<void(GrainRunner&, Share)> work);
  bool HadHelp(Range grains) const;
  void CompleteSums(const Layout::Stage& stage);
  void AddTied();

  StepContext context_;
  Claims claims_{context_.team.size()};
  DeferredGradients deferred_{context_};
  std::vector<std::unique_ptr<GrainRunner>> runners_;
  // By runner.
  std::vector<const PartialSums*> partial_sums_;
  std::vector<const PartialSums*> window_sums_;
  std::vector<double> seconds_;
  SubtreeSums sums_{context_.device(), context_.layout.size, context_.layout.shared};
  SumAudit sum_audit_{context_};
  SentDigests sent_{context_};
  Rechecks rechecks_{context_.layout, context_.device(), context_.whole_team()};
  std::vector<Addend> addends_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_GRADIENTS_H_
