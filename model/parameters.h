#ifndef SAMESUM_MODEL_PARAMETERS_H_
#define SAMESUM_MODEL_PARAMETERS_H_

#include <array>
#include <future>
#include <span>
#include <vector>

#include "base/team.h"
#include "formats/tensor.h"
#include "model/evidence.h"
#include "model/graph.h"
#include "model/layout.h"
#include "model/non_finite.h"
#include "model/optimizer.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// A replica's weights and optimizer state. An update writes to a second copy, which counts only
// once it is committed. A large state in host memory does without that copy: its update is computed
// once to be checked and hashed, and again in place when it is committed.
class Parameters {
 public:
  // The references must outlive the result. A state of `large_bytes` or more is large.
  static absl::StatusOr<Parameters> Create(const Graph& graph, const Layout& layout,
                                           const Device& device, int64_t large_bytes);

  // From and to the tensors of a checkpoint. Those of a large state are lent, not copied, so a
  // fault can still reach them. The next Commit has some `patience` for them to be dropped, and
  // otherwise leaves them their memory.
  absl::Status Load(const Tensors& tensors);
  absl::StatusOr<Tensors> Save();

  // Flat. Slot 0 is the weights.
  float* committed(int slot) const { return current_.arrays[slot].get(); }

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

  // Divides the flat `sums` by `rows`, but for those that their layers have finished, and prepares
  // the update of `step`. Waits for the device, and returns what is not finite among the gradients,
  // the new weights and the new state.
  absl::StatusOr<NonFinite> Prepare(Team& team, float* sums, int64_t rows, int64_t step);
  // Of the gradients that the latest Prepare had in `sums`, before clipping.
  absl::StatusOr<double> GradientNorm(Team& team, const float* sums);
  // Tells `finder` about what is not finite in the prepared update.
  void ShowPrepared(const float* sums, SourceFinder& finder) const;
  // After an error nothing has changed.
  absl::Status Commit(Team& team, const float* sums, std::chrono::milliseconds patience);

  // One digest of the gradients, and of all that Commit would make current.
  uint64_t PreparedDigest() const;

  // The digests of the latest gradients, and of the committed weights and state.
  void Describe(v1::StepResult& result) const;

 private:
  // Whole digest blocks of one parameter, few enough to stay in the cache through an update.
  struct Piece {
    int64_t offset;
    int64_t size;
    int64_t first_block;
    bool finished;    // By its layer, which has divided the gradient too.
    NonFinite found;  // In the latest update.
  };

  struct State {
    std::array<DeviceArray, kMaxSlots> arrays;
    std::array<std::vector<uint64_t>, kMaxSlots> block_digests;
    BetaPowers powers = kInitialPowers;
    uint64_t powers_digest = 0;
  };

  Parameters(const Graph& graph, const Layout& layout, const Device& device);

  // Where the update of a piece goes. That of a large state only passes through.
  using Passing = float[kMaxSlots][kDigestBlock];
  std::array<BeforeAfter, kMaxSlots> SlotsOf(const Piece& piece, Passing& passing) const;
  void ForEachPiece(Team& team, absl::FunctionRef<void(Piece&)> work);
  absl::StatusOr<double> NormOf(Team& team, const float* sums);
  void UpdatePiece(Piece& piece, float* sums, float rows, float clip);
  void RepeatUpdate(Team& team, const float* sums, const State& to);
  // Gives the prepared update a copy of its own, if it has none.
  absl::Status Reveal(Team& team, const float* sums);
  // By slot, in the prepared update of one parameter.
  std::array<NonFiniteKinds, kMaxSlots> CountPrepared(size_t parameter, const float* sums) const;
  // Memory for the tensors of Save.
  std::shared_ptr<const void> Lend();
  uint64_t DigestOf(size_t parameter, std::span<const uint64_t> block_digests) const;

  const Graph* graph_;
  const Layout* layout_;
  const Device* device_;
  std::vector<std::string> slots_;
  std::vector<int64_t> first_blocks_;  // By parameter, and one past the last.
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

#endif  // SAMESUM_MODEL_PARAMETERS_H_
