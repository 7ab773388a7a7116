#ifndef SAMESUM_WORKER_SUBMITTED_BATCHES_H_
#define SAMESUM_WORKER_SUBMITTED_BATCHES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/queue.h"
#include "model/data/examples.h"
#include "samesum/v1/workers.pb.h"

namespace samesum {

// The batches that come with a job's tasks. The next one can be checked, and so go to a GPU, while
// the step before it runs.
class SubmittedBatches {
 public:
  using Tasks = Queue<std::pair<v1::Task, Tensors>>;

  // The batch of `task`. If Next has given it, it is that very object, by which the replica knows
  // it.
  absl::StatusOr<std::shared_ptr<const Examples>> Take(const Graph& graph, const v1::Task& task,
                                                       const Tensors& tensors);

  // A Replica::NextBatch for the step of `task`. The batch lasts until the next Take.
  std::optional<const Batch*> Next(const Graph& graph, const v1::Task& task, Tasks& arrivals);

 private:
  uint64_t next_task_ = 0;
  std::shared_ptr<const Examples> next_;
  Batch batch_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_SUBMITTED_BATCHES_H_
