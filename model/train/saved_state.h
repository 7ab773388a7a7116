// A replica's state as a checkpoint has it, and as a ledger line describes it.

#ifndef SAMESUM_MODEL_TRAIN_SAVED_STATE_H_
#define SAMESUM_MODEL_TRAIN_SAVED_STATE_H_

#include <optional>
#include <string>

#include "formats/runs/pieces.h"
#include "model/graph/graph.h"
#include "model/train/optimizer.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

struct SavedState {
  // An error names the tensor that is missing, or is not of the model's shape.
  static absl::StatusOr<SavedState> Find(const Graph& graph, const Tensors& checkpoint);
  // The same for only some values of each parameter.
  using Wanted = absl::FunctionRef<Range(size_t parameter)>;
  static absl::StatusOr<SavedState> Find(const Graph& graph, const Tensors& checkpoint,
                                         Wanted wanted);

  // The first of the line's digests that is not this state's, such as "weights of a.weight".
  std::optional<std::string> DifferenceFrom(const Graph& graph, const v1::StepResult& line) const;

  std::vector<std::vector<Pieces>> arrays;  // By slot and parameter. Empty where it has none.
  bool has_frozen = true;                   // If not, they count as the ledger's.
  BetaPowers powers{};
};

// The pieces that each of so many ranks loads. They share the `state`'s bytes.
absl::StatusOr<std::vector<Tensors>> CutIntoShards(const Graph& graph, const Tensors& state,
                                                   int ranks);

// For Checkpoint::Shards.
std::map<std::string, Shape> SavedShapes(const Graph& graph);

// Checkpoint::frozen, from any line of the run's ledger or from a whole state.
std::string FrozenDigest(const Graph& graph, const v1::StepResult& line);
std::string FrozenDigest(const Graph& graph, const Tensors& state);

// Sets the digests of the weights and of the optimizer's state, from those of each array.
void DescribeArrays(const Graph& graph, size_t slots, const BetaPowers& powers,
                    absl::FunctionRef<uint64_t(size_t slot, size_t parameter)> digest_of,
                    v1::StepResult& result);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SAVED_STATE_H_
