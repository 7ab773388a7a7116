#ifndef SAMESUM_MODEL_TRAIN_SHARDED_UPDATE_H_
#define SAMESUM_MODEL_TRAIN_SHARDED_UPDATE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "model/train/peers.h"

namespace samesum {

// Prepares the update of one shard, and tells all processes what each has found. No other process
// computes the same, so it does that twice. All ranks make the same calls.
class ShardedUpdate {
 public:
  // The references must outlive the object. `numbers` has each of the updater's blocks' among all.
  ShardedUpdate(const Device& device, Updater& updater, std::vector<int64_t> numbers)
      : device_(&device), updater_(&updater), numbers_(std::move(numbers)) {}

  // Fills in `all` blocks' findings, and returns the gradients' norm. The `task` gets the factor
  // for that in place of its clip_norm.
  absl::StatusOr<double> Prepare(UpdateTask& task, Peers& peers, std::span<BlockFindings> all,
                                 absl::FunctionRef<void(float*)> expose);

  // Of the latest: the first block for which it got two results.
  std::optional<int64_t> unrepeated() const { return unrepeated_; }

 private:
  // Calls `compute(results)` twice, and shares those.
  template <typename T>
  absl::Status Twice(Peers& peers, std::span<T> all, absl::FunctionRef<void(T*)> compute,
                     absl::FunctionRef<void(T&)> expose);

  const Device* device_;
  Updater* updater_;
  std::vector<int64_t> numbers_;
  std::optional<int64_t> unrepeated_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARDED_UPDATE_H_
