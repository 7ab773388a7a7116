#ifndef SAMESUM_MODEL_CHECKS_SUM_AUDIT_H_
#define SAMESUM_MODEL_CHECKS_SUM_AUDIT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/checks/rechecks.h"
#include "model/train/peers.h"
#include "model/train/step_context.h"
#include "model/train/subtree_sums.h"

namespace samesum {

// Adds up a window of the gradients a second time: over the workers' passes, over the workers, and
// over the processes. All replicas would agree on a sum that went wrong on any of those ways.
class SumAudit {
 public:
  // `context` must outlive the object.
  explicit SumAudit(const StepContext& context)
      : context_(context),
        again_(context.device(), context.audits.largest_window(), context.layout.shared) {}

  // As SubtreeSums::Plan, from the workers' sums of the window.
  absl::Status Plan(std::span<const PartialSums* const> workers);
  // Each part of the replica's `sums` comes here before it travels.
  void Keep(Range part, const SubtreeSums& sums);
  // Once `total` has the sum of all replicas, which call this together.
  absl::Status Compare(Peers& peers, float* total, Rechecks& rechecks);

 private:
  // Two copies of the window, up to element `end` of a flat sum.
  void CompareUpTo(int64_t end, float* counted, float* again, Rechecks& rechecks) const;

  const StepContext& context_;
  SubtreeSums again_;
  std::vector<DeviceArray> arrays_;
  std::vector<float*> kept_;  // By subtree.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_SUM_AUDIT_H_
