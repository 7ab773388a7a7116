#include "model/train/subtree_sums.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "base/status.h"

namespace samesum {

absl::Status SubtreeSums::Reserve(int count) {
  while (!in_place_ && std::ssize(arrays_) < count) {
    ASSIGN_OR_RETURN(DeviceArray array, allocate_ ? allocate_(floats_) : device_.Allocate(floats_));
    arrays_.push_back(std::move(array));
  }
  return absl::OkStatus();
}

absl::Status SubtreeSums::Plan(int64_t grains, std::span<const PartialSums* const> workers) {
  subtrees_ = SubtreeStack(grains);
  addends_.clear();
  for (const PartialSums* const partial : workers) {
    for (int i = 0; i < partial->size(); ++i) {
      addends_.push_back({partial->sum(i), subtrees_.Push(partial->subtree(i))});
      starts_[size()] = addends_.size();
    }
  }
  const int count = std::max(size(), 1);
  RETURN_IF_ERROR(Reserve(count));
  sums_.clear();
  for (int i = 0; i < count; ++i)
    sums_.push_back(in_place_ ? workers[0]->sum(i) : arrays_[i].get());
  return absl::OkStatus();
}

void SubtreeSums::Fold(Range elements) const {
  if (in_place_ || elements.empty()) return;
  for (int i = 0; i < size(); ++i) {
    device_.Fold(std::span(addends_).subspan(starts_[i], starts_[i + 1] - starts_[i]), elements,
                 sums_[i]);
  }
}

}  // namespace samesum
