#ifndef SAMESUM_MODEL_PARTIAL_SUMS_H_
#define SAMESUM_MODEL_PARTIAL_SUMS_H_

#include <vector>

#include "kernels/device.h"

namespace samesum {

// One worker's gradients for its run of grains. They are added as soon as the tree allows, so at
// most 2 log n arrays ever wait.
class PartialSums {
 public:
  // The most that can wait in a run of up to `run` grains, wherever it starts.
  static int64_t MaxWaiting(int64_t run);

  // `device` must outlive the object. A sum has `floats` values.
  PartialSums(const Device& device, int64_t floats) : device_(&device), floats_(floats) {}

  // Makes room for a run of this many grains, which shrinks as more processes share a step.
  absl::Status Reserve(int64_t run);

  // Starts a step of `grains` grains in all.
  void Reset(int64_t grains) { stack_ = SubtreeStack(grains); }

  // Where to write the next sum, before Push says whose it is.
  float* next() const { return arrays_[stack_.size()].get(); }
  void Push(Range subtree) { merges_ = stack_.Push(subtree); }
  // Does the additions that the latest Push allows, on some elements. Each element needs that once,
  // before the next Push. It leaves the array that was pushed as it is.
  void Add(Range elements) const;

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

#endif  // SAMESUM_MODEL_PARTIAL_SUMS_H_
