#ifndef SAMESUM_MODEL_TRAIN_STEP_CONTEXT_H_
#define SAMESUM_MODEL_TRAIN_STEP_CONTEXT_H_

#include <cstdint>

#include "model/checks/audit_plan.h"
#include "model/checks/tamper.h"
#include "model/data/examples.h"
#include "model/graph/threads.h"
#include "model/train/assignment.h"
#include "model/train/partial_sums.h"
#include "model/train/step_sizes.h"

namespace samesum {

// One replica's share of a step.
struct StepTask {
  const Batch* batch = nullptr;
  int64_t step = 0;
  const Assignment* assignment = nullptr;
  int rank = 0;
  // If not null: in host memory, for the batch's targets. The replica writes those of its rows.
  float* log_probs = nullptr;
};

// What all parts of a replica's Gradients work from.
struct StepContext {
  const Graph& graph() const { return program.graph(); }
  const Device& device() const { return program.device(); }

  int64_t grains() const { return task.assignment->grains(); }
  Range RunOf(int thread) const { return task.assignment->RunOf({task.rank, thread}); }
  Range RowsOf(Range grains) const { return task.batch->RowsOf(grains, graph().job.grain()); }
  // Stages make the workers wait for each other, which is for nothing if no sum travels.
  bool in_stages() const { return task.assignment->workers().size() > 1; }
  // All threads together, but on a GPU, where they would only take turns.
  PassThreads whole_team() const {
    return device().place().gpu == nullptr ? PassThreads(team) : PassThreads();
  }

  void Expose(Exposed::Site site, float* values, int node, Range grains) const {
    if (tamper) tamper({site, task.step, values, node, grains.begin});
  }

  const Layout& layout;
  Program& program;
  Team& team;
  const Tamper& tamper;
  const Allocator& allocate_sent;
  const AuditPlan& audits;
  const StepSizes sizes;
  StepTask task;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_STEP_CONTEXT_H_
