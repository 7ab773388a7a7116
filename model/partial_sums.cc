#include "model/partial_sums.h"

#include <algorithm>

namespace samesum {

int64_t PartialSums::MaxWaiting(int64_t run) {
  const auto levels = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(run)));
  return std::min(run, 2 * levels);
}

absl::Status PartialSums::Reserve(int64_t run) {
  while (std::ssize(arrays_) < MaxWaiting(run)) {
    ASSIGN_OR_RETURN(DeviceArray array, device_->Allocate(floats_));
    arrays_.push_back(std::move(array));
  }
  return absl::OkStatus();
}

void PartialSums::Add(Range elements) const {
  if (merges_ == 0 || elements.empty()) return;
  const int bottom = stack_.size() - 1;
  Addend addends[kMaxTreeDepth];
  for (int i = 0; i <= merges_; ++i) addends[i] = {sum(bottom + i), i == merges_ ? merges_ : 0};
  device_->Fold({addends, addends + merges_ + 1}, elements, arrays_[bottom].get());
}

}  // namespace samesum
