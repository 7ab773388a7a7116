#ifndef SAMESUM_MODEL_TRAIN_GRAIN_RUNNER_H_
#define SAMESUM_MODEL_TRAIN_GRAIN_RUNNER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/checks/grain_digests.h"
#include "model/checks/non_finite.h"
#include "model/graph/pass.h"
#include "model/train/claims.h"
#include "model/train/deferred_gradients.h"

namespace samesum {

// Takes a run of grains forward and backward, a subtree at a time, and adds up their gradients. A
// replica has one for each thread, or where passes are shared, one for all. Not thread-safe.
class GrainRunner {
 public:
  // The references must outlive the result. It has the grains of `thread`.
  static absl::StatusOr<std::unique_ptr<GrainRunner>> Create(const StepContext& context, int thread,
                                                             Claims& claims,
                                                             DeferredGradients& deferred);

  // For the context's task. It comes before any runner starts.
  absl::Status Prepare();
  // Takes its run forward and back. In stages, the last pass has yet to come back,
  void Start();
  // which it does up to the end of `stage`.
  void Finish(const Layout::Stage& stage);

  // Takes passes from the runs of slower threads, while it has room for their sums.
  void HelpOthers();
  // Once all are through, leaves the sums as if this runner had taken all of its run itself.
  void AddHelp(std::span<const std::unique_ptr<GrainRunner>> all);
  // Whether it took some of these grains for another.
  bool HelpedWith(Range grains) const;

  // Computes any grain once more. This forgets the runner's audits.
  absl::StatusOr<Evidence> Recompute(int64_t grain);
  // Takes its run through once more, and shows `finder` every array.
  void Retrace(SourceFinder& finder);

  Pass& pass() { return pass_; }
  // Null where all threads work together.
  std::optional<int> thread() const {
    return context_.layout.shared ? std::nullopt : std::optional(thread_);
  }
  const PartialSums& sums() const { return sums_; }
  // The same a second time, for the audit's window.
  const PartialSums& window_sums() const { return window_sums_; }
  // These are complete after the device's next Wait.
  const GrainDigests& digests() const { return digests_; }
  const Rechecks& rechecks() const { return rechecks_; }
  NonFinite in_data() const { return in_data_; }

 private:
  struct PassTask {
    Range subtree;
    // The audit for which it is a second computation. It then leaves no trace in the step.
    std::optional<size_t> audit;
    // For a pass of another runner: the flat sum that takes its gradients.
    float* spare_sum = nullptr;
    Evidence* evidence = nullptr;  // Gets copies of its gradients.
  };

  GrainRunner(const StepContext& context, int thread, Claims& claims, DeferredGradients& deferred,
              Pass pass);

  void GoForward(const PassTask& task);
  void ComeBack(const PassTask& task, const Layout::Stage& stage);
  // Calls `use(audit, rows)` for each audited grain that the pass has to hash. It counts the rows
  // from its first.
  void ForEachAuditIn(const PassTask& task, absl::FunctionRef<void(size_t, Range)> use) const;
  // Has `write` put the pass's block of `node` at some place, and sees to it from there.
  void Produce(const PassTask& task, int node, absl::FunctionRef<void(float*)> write);
  void Push(Range subtree);
  void Add(int node, const float* first);

  const StepContext& context_;
  const int thread_;
  Claims& claims_;
  DeferredGradients& deferred_;
  Pass pass_;
  DeviceArray scratch_;  // For a block that need not wait.
  PartialSums sums_;
  PartialSums window_sums_;
  GrainDigests digests_;
  Rechecks rechecks_;
  NonFinite in_data_;
  NonFinite ignored_;
  std::optional<PassTask> unfinished_;
  // The passes that it took for others, and room for their sums.
  std::vector<Range> helped_;
  std::vector<DeviceArray> spare_sums_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_GRAIN_RUNNER_H_
