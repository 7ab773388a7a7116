#ifndef SAMESUM_MODEL_TRAIN_PARAMETERS_H_
#define SAMESUM_MODEL_TRAIN_PARAMETERS_H_

#include <array>
#include <future>
#include <span>
#include <vector>

#include "base/team.h"
#include "formats/tensor.h"
#include "model/checks/evidence.h"
#include "model/checks/non_finite.h"
#include "model/graph/graph.h"
#include "model/train/layout.h"
#include "model/train/optimizer.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// A checkpoint leaves frozen weights out. A replica that another is made from does not.
enum class Frozen : uint8_t { kIncluded, kLeftOut };

// A replica's weights and optimizer state. An update writes to a second copy, which counts only
// once it is committed. A large state does without that copy: its update is computed once to be
// checked and hashed, and again in place when it is committed.
class Parameters {
 public:
  // The references must outlive the result. A state of `large_bytes` or more is large.
  static absl::StatusOr<Parameters> Create(const Graph& graph, const Layout& layout,
                                           const Device& device, Team& team, int64_t large_bytes);

  // In floats.
  static int64_t StateSize(const Graph& graph);
  // Whether it does without the second copy.
  static bool UpdatesInPlace(const Graph& graph, const Device& device, int64_t large_bytes);

  // From and to the tensors of a checkpoint. Those of a large state in host memory are lent, not
  // copied, so a fault can still reach them. The next Commit has a `timeout` for each 64 MiB of
  // them to be dropped, and otherwise leaves them their memory.
  absl::Status Load(const Tensors& tensors);
  absl::StatusOr<Tensors> Save(Frozen frozen);

  // Slot 0 is the weights.
  float* committed(size_t slot, size_t parameter) const {
    return ArrayOf(current_, slot, parameter);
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
  void Prepare(float* sums, float loss_divisor, float rows, int64_t step);
  // Comes next, after the device's Wait. Returns what is not finite among the gradients, the new
  // weights and the new state.
  NonFinite TakeFindings();
  // Of the latest gradients, before clipping.
  absl::StatusOr<double> GradientNorm();
  // Tells `finder` about what is not finite in the prepared update.
  absl::Status ShowPrepared(SourceFinder& finder);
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

  Parameters(const Graph& graph, const Layout& layout, const Device& device);

  size_t SlotCount(size_t parameter) const {
    return SlotsOf(graph_->parameters[parameter], slots_.size());
  }
  float* ArrayOf(const State& state, size_t slot, size_t parameter) const;
  std::vector<UpdatedArray> UpdatedArrays() const;
  bool clips() const { return graph_->job.optimizer().has_clip_norm(); }
  absl::StatusOr<std::array<DeviceArray, kMaxSlots>> AllocateState() const;
  // Calls `use(slot, parameter)` for each array. The optimizer's state is computed before the
  // weights, and comes first.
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
  // By parameter: its place in a state's arrays, or in frozen_. Those with all slots lie first.
  std::vector<int64_t> offsets_;
  std::array<int64_t, kMaxSlots> slot_sizes_{};
  int64_t frozen_size_ = 0;
  DeviceArray frozen_;  // Both states have these weights.
  std::unique_ptr<Updater> updater_;
  // Of the latest update.
  float* sums_ = nullptr;
  std::vector<BlockFindings> findings_;
  std::vector<uint64_t> gradient_digests_;                      // By block.
  std::array<std::vector<uint64_t>, kMaxSlots> fresh_digests_;  // Of current_.
  double clipped_norm_ = 0;                                     // Before it was.
  bool large_ = false;
  bool in_place_ = false;
  std::vector<std::future<void>> loans_;  // Of current_. Each is ready once it has ended.
  State current_;
  State next_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PARAMETERS_H_
