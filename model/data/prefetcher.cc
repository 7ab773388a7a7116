#include "model/data/prefetcher.h"

#include <algorithm>

#include "base/status.h"

namespace samesum {
namespace {

// Zero if no batch of the job has that side.
int64_t SentRowSize(const Graph& graph, int side) {
  const bool has = static_cast<Side>(side) == Side::kTexts     ? graph.takes_tokens()
                   : static_cast<Side>(side) == Side::kWeights ? graph.counts_tokens()
                                                               : true;
  return has ? RowSize(graph, static_cast<Side>(side)) : 0;
}

int64_t SentRowSize(const Graph& graph) {
  int64_t size = 0;
  for (int side = 0; side < kSides; ++side) size += SentRowSize(graph, side);
  return size;
}

int64_t MostSentRows(const Graph& graph, const Device& device) {
  if (device.place().gpu == nullptr) return 0;
  return std::min<int64_t>(
      graph.job.batch_size(),
      4 * device.working_set_bytes() / (SentRowSize(graph) * int64_t{sizeof(float)}));
}

}  // namespace

int64_t Prefetcher::FloatsFor(const Graph& graph, const Device& device) {
  return 2 * MostSentRows(graph, device) * SentRowSize(graph);
}

absl::StatusOr<Prefetcher> Prefetcher::Create(const Graph& graph, const Device& device) {
  Prefetcher prefetcher(graph, device);
  prefetcher.capacity_ = MostSentRows(graph, device);
  for (Slot& slot : prefetcher.slots_) {
    for (int side = 0; side < kSides; ++side) {
      if (const int64_t n = prefetcher.capacity_ * SentRowSize(graph, side); n > 0) {
        ASSIGN_OR_RETURN(slot.sides[side], device.Allocate(n));
      }
    }
  }
  return prefetcher;
}

void Prefetcher::Send(const Batch& batch, Range rows, int64_t step) {
  rows.end = std::min(rows.end, rows.begin + capacity_);
  if (rows.empty()) return;
  Slot& slot = slots_[step % 2];
  slot.step = step;
  slot.batch = batch;
  slot.batch.arrived = {rows};
  for (int index = 0; index < kSides; ++index) {
    const auto side = static_cast<Side>(index);
    float* const place = slot.sides[index].get();
    if (place == nullptr || (side == Side::kWeights && !batch.examples->token_weights)) continue;
    slot.batch.arrived.sides[index] = place;
    device_->UploadAhead(rows.size() * RowSize(*graph_, side), place,
                         [&](float* host) { batch.Gather(*graph_, side, rows, host); });
  }
}

Batch Prefetcher::Collect(Batch batch, int64_t step) {
  const Slot& slot = slots_[step % 2];
  if (slot.step == step && slot.batch.examples == batch.examples &&
      slot.batch.positions == batch.positions) {
    batch.arrived = slot.batch.arrived;
  }
  for (Slot& each : slots_) each.step = 0;
  return batch;
}

}  // namespace samesum
