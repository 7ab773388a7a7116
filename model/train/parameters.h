#ifndef SAMESUM_MODEL_TRAIN_PARAMETERS_H_
#define SAMESUM_MODEL_TRAIN_PARAMETERS_H_

#include <array>
#include <future>
#include <optional>
#include <span>
#include <vector>

#include "base/team.h"
#include "formats/tensor.h"
#include "model/checks/evidence.h"
#include "model/checks/non_finite.h"
#include "model/checks/tamper.h"
#include "model/graph/graph.h"
#include "model/train/layout.h"
#include "model/train/optimizer.h"
#include "model/train/shard_layout.h"
#include "model/train/sharded_update.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// A checkpoint leaves frozen weights out. A replica that another is made from does not.
enum class Frozen : uint8_t { kIncluded, kLeftOut };

// Below this, a second copy of a state costs less than a second update, and shards gain nothing.
inline constexpr int64_t kLargeStateBytes = 64 << 20;

// A replica's weights and optimizer state, or one shard of them with the digests of all. An update
// writes to a second copy, which counts only once it is committed. A large state does without that
// copy: its update is computed once to be checked and hashed, and again in place when it is
// committed.
class Parameters {
 public:
  struct OwnShard {
    const ShardLayout* layout;
    int rank;
  };
  // The references must outlive the result. A state of `large_bytes` or more is large.
  static absl::StatusOr<Parameters> Create(const Graph& graph, const Layout& layout,
                                           const Device& device, Team& team, int64_t large_bytes,
                                           std::optional<OwnShard> shard = std::nullopt);

  // In floats.
  static int64_t StateSize(const Graph& graph);
  // Whether one of so many `shards` does without the second copy.
  static bool UpdatesInPlace(const Graph& graph, const Device& device, int64_t large_bytes,
                             int shards = 1);

  // From and to the tensors of a checkpoint. Those of a large state in host memory are lent, not
  // copied, so a fault can still reach them. The next Commit has a `timeout` for each 64 MiB of
  // them to be dropped, and otherwise leaves them their memory.
  absl::Status Load(const Tensors& tensors);
  absl::StatusOr<Tensors> Save(Frozen frozen);

  // A shard learns the others' digests. All call this together, first in each group.
  absl::Status Meet(Peers& peers);

  // The values that it has of a parameter, and where they lie. Slot 0 is the weights.
  Range HeldOf(size_t parameter) const { return held_[parameter].values; }
  float* committed(size_t slot, size_t parameter) const {
    return ArrayOf(current_, slot, parameter);
  }

  float* SliceOf(size_t slot, const ShardLayout::Unit& unit) const {
    return (unit.gradients == 0 ? frozen_ : current_.arrays[slot]).get() + unit.offset;
  }
  float* GradientOf(size_t parameter, float* sums) const {
    return sums + held_[parameter].gradient;
  }
  // By block, of the whole tensor.
  std::span<const uint64_t> WeightDigests(size_t parameter) const {
    return BlocksIn(parameter, std::span(current_.block_digests[0]));
  }

  BetaPowers& committed_powers() { return current_.powers; }

  // Each array by itself, named as in a checkpoint.
  std::vector<NamedArray> Committed() const;
  // The gradients and what Prepare made of them. Of a large state, only their digests.
  absl::StatusOr<Evidence> PreparedEvidence();

  // Prepare and Save hash the committed state afresh. This names the first tensor that has changed
  // since it was committed, or is empty.
  std::string StaleTensor() const;
  // Does only that hashing, and waits for the device.
  absl::Status HashAfresh();

  // Queues the update of `step` from the flat `sums`, which are divided by `loss_divisor`, or for
  // running statistics by `rows`. They must stay as they are while the calls below refer to it.
  // Shards call it together.
  absl::Status Prepare(float* sums, float loss_divisor, float rows, int64_t step, Peers& peers,
                       const Tamper& tamper);
  // Comes next, after the device's Wait. Returns what is not finite among the gradients, the new
  // weights and the new state.
  NonFinite TakeFindings();
  // Of that update.
  const UpdateTask& task() const { return task_; }
  std::span<const BlockFindings> FindingsOf(size_t parameter) const {
    return BlocksIn(parameter, std::span(findings_));
  }
  // A tensor of the shard for which it had two results.
  std::optional<v1::Divergence> Unrepeated() const;
  // Of the latest gradients, before clipping.
  absl::StatusOr<double> GradientNorm();
  // Tells `finder` about what is not finite in the prepared update. Shards do so together.
  absl::Status ShowPrepared(SourceFinder& finder, Peers& peers);
  // After an error nothing has changed.
  absl::Status Commit(std::chrono::milliseconds timeout);

  // One digest of the gradients, and of all that Commit would make current.
  uint64_t PreparedDigest() const;

  // The digests of the latest gradients, and of the committed weights and state.
  void Describe(v1::StepResult& result) const;

 private:
  struct State {
    std::array<DeviceArray, kMaxSlots> arrays;
    std::array<std::vector<uint64_t>, kMaxSlots> block_digests;
    BetaPowers powers = kInitialPowers;
    uint64_t powers_digest = 0;
  };

  struct Held {
    Range values;
    int64_t offset = 0;  // In a state's arrays, or in frozen_.
    int64_t gradient = UpdatedArray::kFrozen;
    int64_t first_block = 0;  // Among the updater's.
  };

  Parameters(const Graph& graph, const Layout& layout, const Device& device);
  void HoldAll();
  void Hold(const OwnShard& shard);

  template <typename T>
  std::span<T> BlocksIn(size_t parameter, std::span<T> all) const {
    return all.subspan(first_blocks_[parameter],
                       first_blocks_[parameter + 1] - first_blocks_[parameter]);
  }
  // Among those of all tensors.
  Range HeldBlocks(size_t parameter) const;
  const Parameter& OwnerOf(int64_t block) const;

  size_t SlotCount(size_t parameter) const {
    return SlotsOf(graph_->parameters[parameter], slots_.size());
  }
  float* ArrayOf(const State& state, size_t slot, size_t parameter) const;
  std::vector<UpdatedArray> UpdatedArrays() const;
  bool clips() const { return graph_->job.optimizer().has_clip_norm(); }
  absl::StatusOr<std::array<DeviceArray, kMaxSlots>> AllocateState() const;
  // Calls `use(slot, parameter)` for each array that it holds. The optimizer's state is computed
  // before the weights, and comes first.
  void ForEachArray(absl::FunctionRef<void(size_t, size_t)> use) const;

  void RepeatUpdate(const State& to);
  // Gives the prepared update a copy of its own, if it has none.
  absl::Status Reveal();
  // By slot, in the prepared update of one parameter.
  absl::StatusOr<std::array<NonFiniteKinds, kMaxSlots>> CountPrepared(size_t parameter);
  // Memory for the tensors of Save.
  std::shared_ptr<const void> Lend();
  uint64_t DigestOf(size_t parameter, std::span<const uint64_t> block_digests) const;

  const Graph* graph_;
  const Layout* layout_;
  const Device* device_;
  std::vector<std::string> slots_;
  std::vector<int64_t> first_blocks_;  // By parameter, and one past the last.
  std::vector<Held> held_;             // By parameter.
  int64_t held_blocks_ = 0;
  int64_t held_bytes_ = 0;
  std::array<int64_t, kMaxSlots> slot_sizes_{};
  int64_t frozen_size_ = 0;
  DeviceArray frozen_;  // Both states have these weights.
  std::unique_ptr<Updater> updater_;
  std::optional<ShardedUpdate> sharded_;
  // Of the latest update.
  UpdateTask task_;
  std::vector<BlockFindings> findings_;
  std::vector<uint64_t> gradient_digests_;                      // By block.
  std::array<std::vector<uint64_t>, kMaxSlots> fresh_digests_;  // Of current_.
  double norm_ = 0;  // Before clipping. Known if it clips, or is a shard.
  bool large_ = false;
  bool in_place_ = false;
  std::vector<std::future<void>> loans_;  // Of current_. Each is ready once it has ended.
  State current_;
  State next_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PARAMETERS_H_
