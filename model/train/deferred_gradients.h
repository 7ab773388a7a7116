#ifndef SAMESUM_MODEL_TRAIN_DEFERRED_GRADIENTS_H_
#define SAMESUM_MODEL_TRAIN_DEFERRED_GRADIENTS_H_

#include <map>
#include <memory>

#include "kernels/kept_rows.h"
#include "model/checks/rechecks.h"
#include "model/train/step_context.h"
#include "model/train/subtree_sums.h"

namespace samesum {

// The gradients that wait until all of a replica's rows are through. See Layout::Block.
class DeferredGradients {
 public:
  // `context` must outlive the object.
  explicit DeferredGradients(const StepContext& context) : context_(context) {}
  absl::Status Allocate();

  // Threads may keep different grains at once.
  void Keep(int node, Range grains, const View& x, const View& dy);

  // Writes a share of those in `part` of each sum.
  void Write(Range part, const SubtreeSums& sums, Share share);
  // Follows all shares of that. Where the step audits a node, each thread repeats another's share.
  void Audit(Range part, const SubtreeSums& sums, Rechecks& rechecks);

 private:
  // Counted from the replica's first row.
  Range KeptRowsOf(Range grains) const;
  void ForEachIn(Range part, const SubtreeSums& sums,
                 absl::FunctionRef<void(int node, Range grains, float* first)> use) const;
  void WriteOne(int node, Range grains, float* first, Share share);

  const StepContext& context_;
  std::map<int, std::unique_ptr<KeptRows>> kept_;  // By node.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_DEFERRED_GRADIENTS_H_
