#ifndef SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_
#define SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_

#include <cstdint>
#include <vector>

#include "kernels/device.h"

namespace samesum {

// One worker's gradients for its run of grains. They are added as soon as the tree allows, so at
// most 2 log n arrays ever wait.
class PartialSums {
 public:
  // The most that can wait in a run of up to `run` grains, wherever it starts and however it is
  // cut.
  static int64_t MaxWaiting(int64_t run);
  // The most that do, if each push is the largest subtree of at most `most` of the step's `grains`.
  static int64_t Waiting(Range run, int64_t most, int64_t grains);

  // `device` must outlive the object. A sum has `floats` values.
  PartialSums(const Device& device, int64_t floats) : device_(&device), floats_(floats) {}

  absl::Status Reserve(int64_t waiting);

  // Starts a step of `grains` grains in all.
  void Reset(int64_t grains) { stack_ = SubtreeStack(grains); }

  // Says whose values come next. Each element then needs one Add, before the next Push.
  void Push(Range subtree) { merges_ = stack_.Push(subtree); }
  // The sum in which they have to wait, so that they may be written there. Null if they need not.
  float* waiting_place() const { return merges_ == 0 ? sum(size() - 1) : nullptr; }
  // `values` starts with the first of `elements`. Threads may add different elements at once.
  void Add(Range elements, const float* values) const;

  // The sums that wait, from left to right.
  int size() const { return stack_.size(); }
  Range subtree(int index) const { return stack_[index]; }
  float* sum(int index) const { return arrays_[index].get(); }

 private:
  const Device* device_;
  int64_t floats_;
  std::vector<DeviceArray> arrays_;
  SubtreeStack stack_{0};
  int merges_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_
