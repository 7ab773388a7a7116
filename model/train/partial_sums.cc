#include "model/train/partial_sums.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/status.h"

namespace samesum {

absl::Status GrowTo(int64_t count, const Device& device, int64_t floats,
                    std::vector<DeviceArray>& arrays) {
  while (std::ssize(arrays) < count) {
    ASSIGN_OR_RETURN(DeviceArray array, device.Allocate(floats));
    arrays.push_back(std::move(array));
  }
  return absl::OkStatus();
}

void AddTied(const Device& device, const PassThreads& threads, std::span<float* const> gradients,
             int64_t n) {
  if (gradients.size() < 2) return;
  thread_local std::vector<Addend> addends;
  addends.clear();
  for (const float* const gradient : gradients)
    addends.push_back({gradient, MergesAfter(std::ssize(addends), std::ssize(gradients))});
  threads.Run(
      [&, all = std::span(addends)](Share share) { device.Fold(all, share.Of(n), gradients[0]); });
}

void AddTied(const Device& device, const PassThreads& threads, float* first, int count, int64_t n) {
  std::vector<float*> gradients(count);
  for (int i = 0; i < count; ++i) gradients[i] = first + i * n;
  AddTied(device, threads, gradients, n);
}

int64_t PartialSums::MaxWaiting(int64_t run) {
  const auto levels = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(run)));
  return std::min(run, 2 * levels);
}

int64_t PartialSums::Waiting(Range run, int64_t most, int64_t grains) {
  int64_t finished = 0;
  int64_t waiting = 0;
  ForEachSubtree(run, grains, [&](Range subtree) {
    // After each pass but the last, a sum waits for each one bit in the number of passes so far.
    const auto passes = static_cast<uint64_t>(CeilDiv(subtree.size(), most));
    waiting = std::max(waiting, finished++ + std::max<int64_t>(std::bit_width(passes) - 1, 1));
  });
  return waiting;
}

absl::Status PartialSums::Reserve(int64_t waiting) {
  return GrowTo(waiting, *device_, floats_, arrays_);
}

void PartialSums::Add(Turn turn, Range elements, const float* values) const {
  if (elements.empty()) return;
  const auto [bottom, merges] = turn;
  float* const result = sum(bottom) + elements.begin;
  if (merges == 0) {
    if (values != result) device_->Copy(elements.size(), values, result);
    return;
  }
  Addend addends[kMaxTreeDepth];
  for (int i = 0; i < merges; ++i) addends[i] = {sum(bottom + i) + elements.begin, 0};
  addends[merges] = {values, merges};
  device_->Fold({addends, addends + merges + 1}, {0, elements.size()}, result);
}

}  // namespace samesum
