#ifndef SAMESUM_MODEL_TRAIN_SUBTREE_SUMS_H_
#define SAMESUM_MODEL_TRAIN_SUBTREE_SUMS_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "model/train/partial_sums.h"

namespace samesum {

// A replica's part of the tree: a flat sum for each of the fewest subtrees that cover its run.
class SubtreeSums {
 public:
  // `device` must outlive the object. A sum has `floats` values. `in_place` is for one worker,
  // whose partial sums then are these.
  // Others come from `allocate`, if there is one.
  SubtreeSums(const Device& device, int64_t floats, bool in_place, Allocator allocate = {})
      : device_(device), floats_(floats), in_place_(in_place), allocate_(std::move(allocate)) {}

  absl::Status Reserve(int count);

  // Takes the partial sums of all workers, which have made their last Push, from left to right.
  absl::Status Plan(int64_t grains, std::span<const PartialSums* const> workers);
  // Adds those up on some elements. Threads may take different ones at once.
  void Fold(Range elements) const;

  int size() const { return subtrees_.size(); }
  Range subtree(int index) const { return subtrees_[index]; }
  // One for each subtree, and at least one.
  std::span<float* const> sums() const { return sums_; }

 private:
  const Device& device_;
  const int64_t floats_;
  const bool in_place_;
  const Allocator allocate_;
  std::vector<DeviceArray> arrays_;
  std::vector<float*> sums_;
  SubtreeStack subtrees_{0};
  // The workers' partial sums, and where those of each subtree begin among them.
  std::vector<Addend> addends_;
  std::array<size_t, 2 * kMaxTreeDepth + 1> starts_{};
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SUBTREE_SUMS_H_
