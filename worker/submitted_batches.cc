#include "worker/submitted_batches.h"

#include "base/status.h"

namespace samesum {

absl::StatusOr<std::shared_ptr<const Examples>> SubmittedBatches::Take(const Graph& graph,
                                                                       const v1::Task& task,
                                                                       const Tensors& tensors) {
  if (next_ != nullptr && next_task_ == task.id()) return std::exchange(next_, nullptr);
  ASSIGN_OR_RETURN(Examples examples, Examples::CheckSubmitted(graph, tensors));
  // Made before the other is freed, since at its address this would pass for it.
  auto own = std::make_shared<const Examples>(std::move(examples));
  next_.reset();
  return own;
}

std::optional<const Batch*> SubmittedBatches::Next(const Graph& graph, const v1::Task& task,
                                                   Tasks& arrivals) {
  bool arrived = false;
  std::optional<Tensors> tensors;
  arrivals.Peek([&](const std::pair<v1::Task, Tensors>& first) {
    arrived = true;
    const v1::Task& next = first.first;
    if (next.job_id() != task.job_id() || next.train().last_step() != task.train().last_step() + 1)
      return;
    next_task_ = next.id();
    tensors = first.second;
  });
  if (!arrived) return std::nullopt;
  if (!tensors) return nullptr;
  // What is wrong with it is for its own task to report.
  absl::StatusOr<Examples> examples = Examples::CheckSubmitted(graph, *tensors);
  if (!examples.ok()) return nullptr;
  next_ = std::make_shared<const Examples>(*std::move(examples));
  batch_ = Batch::All(*next_);
  return &batch_;
}

}  // namespace samesum
