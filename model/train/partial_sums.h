#ifndef SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_
#define SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/device.h"
#include "model/graph/threads.h"

namespace samesum {

using Allocator = std::function<absl::StatusOr<DeviceArray>(int64_t floats)>;

// Allocates arrays of `floats`, until there are `count`.
absl::Status GrowTo(int64_t count, const Device& device, int64_t floats,
                    std::vector<DeviceArray>& arrays);

// The first of a tensor's `gradients`, one from each reader, gets the tree over them all.
void AddTied(const Device& device, const PassThreads& threads, std::span<float* const> gradients,
             int64_t n);
// The same for `count` that follow each other.
void AddTied(const Device& device, const PassThreads& threads, float* first, int count, int64_t n);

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
  // Several may be pushed first, if each element then gets their Adds in order.
  struct Turn {
    int sum = 0;     // That takes the values,
    int merges = 0;  // after so many others from there on.
  };
  Turn Push(Range subtree) {
    const int merges = stack_.Push(subtree);
    return latest_ = {size() - 1, merges};
  }
  // The sum in which they have to wait, so that they may be written there. Null if they need not.
  float* waiting_place() const { return latest_.merges == 0 ? sum(size() - 1) : nullptr; }
  // `values` starts with the first of `elements`. Threads may add different elements at once.
  void Add(Turn turn, Range elements, const float* values) const;
  void Add(Range elements, const float* values) const { Add(latest_, elements, values); }

  // The sums that wait, from left to right.
  int size() const { return stack_.size(); }
  Range subtree(int index) const { return stack_[index]; }
  float* sum(int index) const { return arrays_[index].get(); }

 private:
  const Device* device_;
  int64_t floats_;
  std::vector<DeviceArray> arrays_;
  SubtreeStack stack_{0};
  Turn latest_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PARTIAL_SUMS_H_
