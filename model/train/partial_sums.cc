#include "model/train/partial_sums.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/status.h"

namespace samesum {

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
  while (std::ssize(arrays_) < waiting) {
    ASSIGN_OR_RETURN(DeviceArray array, device_->Allocate(floats_));
    arrays_.push_back(std::move(array));
  }
  return absl::OkStatus();
}

void PartialSums::Add(Range elements, const float* values) const {
  if (elements.empty()) return;
  const int bottom = stack_.size() - 1;
  float* const result = sum(bottom) + elements.begin;
  if (merges_ == 0) {
    if (values != result) device_->Copy(elements.size(), values, result);
    return;
  }
  Addend addends[kMaxTreeDepth];
  for (int i = 0; i < merges_; ++i) addends[i] = {sum(bottom + i) + elements.begin, 0};
  addends[merges_] = {values, merges_};
  device_->Fold({addends, addends + merges_ + 1}, {0, elements.size()}, result);
}

}  // namespace samesum
