#include "model/feed.h"

#include <algorithm>

#include "base/status.h"

namespace samesum {

absl::StatusOr<Feed> Feed::Create(const Graph& graph, const Device& device) {
  Feed feed(graph, device);
  if (device.place().gpu == nullptr || !graph.names_data()) return feed;
  const int64_t row_bytes = (graph.input().size() + graph.target_size()) * int64_t{sizeof(float)};
  feed.capacity_ =
      std::min<int64_t>(graph.job.batch_size(), 4 * device.working_set_bytes() / row_bytes);
  for (Parcel& parcel : feed.parcels_) {
    ASSIGN_OR_RETURN(parcel.inputs, device.Allocate(feed.capacity_ * graph.input().size()));
    ASSIGN_OR_RETURN(parcel.targets, device.Allocate(feed.capacity_ * graph.target_size()));
  }
  return feed;
}

void Feed::Send(const Batch& batch, Range rows, int64_t step) {
  rows.end = std::min(rows.end, rows.begin + capacity_);
  if (rows.empty()) return;
  Parcel& parcel = parcels_[step % 2];
  parcel.step = step;
  parcel.batch = batch;
  parcel.batch.arrived = {rows, parcel.inputs.get(), parcel.targets.get()};
  device_->UploadAhead(rows.size() * graph_->input().size(), parcel.inputs.get(),
                       [&](float* host) { batch.Gather(batch.examples->inputs, rows, host); });
  device_->UploadAhead(rows.size() * graph_->target_size(), parcel.targets.get(),
                       [&](float* host) { batch.Gather(*batch.examples->targets, rows, host); });
}

Batch Feed::Collect(Batch batch, int64_t step) const {
  const Parcel& parcel = parcels_[step % 2];
  if (parcel.step == step && parcel.batch.examples == batch.examples &&
      parcel.batch.positions == batch.positions) {
    batch.arrived = parcel.batch.arrived;
  }
  return batch;
}

}  // namespace samesum
