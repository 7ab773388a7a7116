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

// What the sums over a batch are divided by. The default leaves them as they are.
struct Divisors {
  float Of(const Parameter& parameter) const {
    return parameter.finished_by_operator ? 1 : parameter.momentum ? rows : loss;
  }

  float loss = 1;  // And its gradients.
  float rows = 1;  // For running statistics.
};

// A replica's weights and optimizer state. An update writes to a second copy, which counts only
// once it is committed. A large state in host memory does without that copy: its update is computed
// once to be checked and hashed, and again in place when it is committed.
class Parameters {
 public:
  // The references must outlive the result. A state of `large_bytes` or more is large.
  static absl::StatusOr<Parameters> Create(const Graph& graph, const Layout& layout,
                                           const Device& device, int64_t large_bytes);

  // In floats.
  static int64_t StateSize(const Graph& graph);
  static bool IsLarge(const Graph& graph, const Device& device, int64_t large_bytes);

  // From and to the tensors of a checkpoint. Those of a large state are lent, not copied, so a
  // fault can still reach them. The next Commit has a `timeout` for each 64 MiB of them to be
  // dropped, and otherwise leaves them their memory.
  absl::Status Load(const Tensors& tensors);
  absl::StatusOr<Tensors> Save(Frozen frozen);

  // Slot 0 is the weights.
  float* committed(size_t slot, size_t parameter) const {
    return ArrayOf(current_, slot, parameter);
  }

  BetaPowers& committed_powers() { return current_.powers; }

  // Each array by itself, named as in a checkpoint.
  std::vector<NamedArray> Committed() const;
  // The gradients in `sums` and what Prepare made of them. Of a large state, only their digests.
  Evidence PreparedEvidence(float* sums) const;

  // Prepare and Save hash the committed state afresh. This names the first tensor that has changed
  // since it was committed, or is empty.
  std::string StaleTensor() const;
  // Does only that hashing, and waits for the device.
  absl::Status HashAfresh();

  // Divides the flat `sums`, and prepares the update of `step`. Waits for the device, and returns
  // what is not finite among the gradients, the new weights and the new state.
  absl::StatusOr<NonFinite> Prepare(Team& team, float* sums, Divisors divisors, int64_t step);
  // Of the gradients that the latest Prepare had in `sums`, before clipping.
  absl::StatusOr<double> GradientNorm(Team& team, float* sums);
  // Tells `finder` about what is not finite in the prepared update.
  void ShowPrepared(float* sums, SourceFinder& finder) const;
  // After an error nothing has changed.
  absl::Status Commit(Team& team, float* sums, std::chrono::milliseconds timeout);

  // One digest of the gradients, and of all that Commit would make current.
  uint64_t PreparedDigest() const;

  // The digests of the latest gradients, and of the committed weights and state.
  void Describe(v1::StepResult& result) const;

 private:
  // Whole digest blocks of one parameter, few enough to stay in the cache through an update.
  struct Piece {
    size_t parameter;
    int64_t first;  // Within it.
    int64_t size;
    int64_t first_block;
    NonFinite found;  // In the latest update.
  };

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
  // Null if it is frozen.
  float* GradientOf(const Piece& piece, float* sums) const;
  absl::StatusOr<std::array<DeviceArray, kMaxSlots>> AllocateState() const;
  // Calls `use(slot, parameter)` for each array. The optimizer's state is computed before the
  // weights, and comes first.
  void ForEachArray(absl::FunctionRef<void(size_t, size_t)> use) const;

  // Where the update of a piece goes. That of a large state only passes through.
  using Passing = float[kMaxSlots][kDigestBlock];
  std::array<BeforeAfter, kMaxSlots> PlacesOf(const Piece& piece, Passing& passing) const;
  void ForEachPiece(Team& team, absl::FunctionRef<void(Piece&)> work);
  absl::StatusOr<double> NormOf(Team& team, float* sums, Divisors divisors);
  void UpdatePiece(Piece& piece, float* sums, Divisors divisors, float clip);
  void RepeatUpdate(Team& team, float* sums, const State& to);
  // Gives the prepared update a copy of its own, if it has none.
  absl::Status Reveal(Team& team, float* sums);
  // By slot, in the prepared update of one parameter.
  std::array<NonFiniteKinds, kMaxSlots> CountPrepared(size_t parameter, float* sums) const;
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
  std::vector<Piece> pieces_;
  std::vector<uint64_t> gradient_digests_;                      // By block.
  std::array<std::vector<uint64_t>, kMaxSlots> fresh_digests_;  // Of current_.
  std::vector<double> squares_;                                 // Of the gradients, by block.
  std::optional<double> gradient_norm_;
  std::optional<Update> update_;  // The latest that was prepared.
  bool large_ = false;
  std::vector<std::future<void>> loans_;  // Of current_. Each is ready once it has ended.
  State current_;
  State next_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PARAMETERS_H_
