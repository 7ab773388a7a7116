#include "model/data/prefetcher.h"

#include <algorithm>

#include "base/status.h"

namespace samesum {

absl::StatusOr<Prefetcher> Prefetcher::Create(const Graph& graph, const Device& device) {
  Prefetcher prefetcher(graph, device);
  if (device.place().gpu == nullptr || !graph.names_data()) return prefetcher;
  const int64_t row_bytes = (graph.input().size() + graph.target_size()) * int64_t{sizeof(float)};
  prefetcher.capacity_ =
      std::min<int64_t>(graph.job.batch_size(), 4 * device.working_set_bytes() / row_bytes);
  for (Slot& slot : prefetcher.slots_) {
    ASSIGN_OR_RETURN(slot.inputs, device.Allocate(prefetcher.capacity_ * graph.input().size()));
    ASSIGN_OR_RETURN(slot.targets, device.Allocate(prefetcher.capacity_ * graph.target_size()));
  }
  return prefetcher;
}

void Prefetcher::Send(const Batch& batch, Range rows, int64_t step) {
  rows.end = std::min(rows.end, rows.begin + capacity_);
  if (rows.empty()) return;
  Slot& slot = slots_[step % 2];
  slot.step = step;
  slot.batch = batch;
  slot.batch.arrived = {rows, slot.inputs.get(), slot.targets.get()};
  device_->UploadAhead(rows.size() * graph_->input().size(), slot.inputs.get(),
                       [&](float* host) { batch.Gather(*graph_, Side::kInputs, rows, host); });
  device_->UploadAhead(rows.size() * graph_->target_size(), slot.targets.get(),
                       [&](float* host) { batch.Gather(*graph_, Side::kTargets, rows, host); });
}

Batch Prefetcher::Collect(Batch batch, int64_t step) const {
  const Slot& slot = slots_[step % 2];
  if (slot.step == step && slot.batch.examples == batch.examples &&
      slot.batch.positions == batch.positions) {
    batch.arrived = slot.batch.arrived;
  }
  return batch;
}

}  // namespace samesum
