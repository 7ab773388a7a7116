#include "model/partial_sums.h"

#include <algorithm>

namespace samesum {

int64_t PartialSums::MaxWaiting(int64_t run) {
  const auto levels = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(run)));
  return std::min(run, 2 * levels);
}

absl::StatusOr<PartialSums> PartialSums::Create(const Device& device, int64_t arrays,
                                                int64_t floats) {
  PartialSums sums(device);
  for (int64_t i = 0; i < arrays; ++i) {
    ASSIGN_OR_RETURN(sums.arrays_.emplace_back(), device.Allocate(floats));
  }
  return sums;
}

void PartialSums::Add(Range elements) const {
  if (merges_ == 0 || elements.empty()) return;
  const int bottom = stack_.size() - 1;
  Addend addends[kMaxTreeDepth];
  for (int i = 0; i <= merges_; ++i) addends[i] = {sum(bottom + i), i == merges_ ? merges_ : 0};
  device_->Fold({addends, addends + merges_ + 1}, elements, arrays_[bottom].get());
}

}  // namespace samesum
