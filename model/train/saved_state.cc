#include "model/train/saved_state.h"

#include <cstring>

#include "formats/file.h"
#include "formats/io/sha256.h"
#include "formats/runs/comparison.h"
#include "formats/runs/ledger.h"
#include "model/train/shard_layout.h"

namespace samesum {
namespace {

// Pieces begin at blocks.
uint64_t DigestOfSaved(const Pieces& pieces) {
  std::vector<uint64_t> digests;
  for (const Piece& piece : pieces) {
    ReadThrough(piece.bytes, [&](std::string_view part) {
      for (size_t at = 0; at < part.size(); at += kDigestBlock * sizeof(float)) {
        const std::string_view block = part.substr(at, kDigestBlock * sizeof(float));
        digests.push_back(DigestBlock(
            {reinterpret_cast<const float*>(block.data()), block.size() / sizeof(float)}));
      }
      return absl::OkStatus();
    }).IgnoreError();
  }
  return CombineDigests(digests);
}

std::string DigestOfFrozen(const Graph& graph, absl::FunctionRef<std::string(int)> digest_of) {
  std::string digests;
  for (int i = 0; i < std::ssize(graph.parameters); ++i) {
    if (graph.parameters[i].frozen) digests += digest_of(i);
  }
  return digests.empty() ? "" : Sha256(digests);
}

}  // namespace

absl::StatusOr<SavedState> SavedState::Find(const Graph& graph, const Tensors& checkpoint) {
  return Find(graph, checkpoint, [&](size_t i) { return Range{0, graph.parameters[i].size()}; });
}

absl::StatusOr<SavedState> SavedState::Find(const Graph& graph, const Tensors& checkpoint,
                                            Wanted wanted) {
  SavedState state;
  for (const std::string& prefix : SlotPrefixes(graph.job.optimizer())) {
    std::vector<Pieces>& slot = state.arrays.emplace_back(graph.parameters.size());
    for (size_t i = 0; i < slot.size(); ++i) {
      const Parameter& parameter = graph.parameters[i];
      if (state.arrays.size() > 1 && !parameter.optimized()) continue;
      const std::string name = prefix + parameter.name;
      absl::StatusOr<Pieces> pieces = FindPieces(checkpoint, name, parameter.shape, wanted(i));
      if (!pieces.ok() && parameter.frozen && !checkpoint.contains(name)) {
        state.has_frozen = false;
        continue;
      }
      ASSIGN_OR_RETURN(slot[i], std::move(pieces));
    }
  }
  ASSIGN_OR_RETURN(const Tensor powers, FindTensor(checkpoint, kPowersTensor));
  if (powers.dtype != v1::F64 || powers.shape != Shape{2})
    return Invalid("tensor %s must be F64 %s", Quoted(kPowersTensor), ShapeText({2}));
  std::memcpy(state.powers.data(), powers.bytes.data(), sizeof(BetaPowers));
  return state;
}

absl::StatusOr<std::vector<Tensors>> CutIntoShards(const Graph& graph, const Tensors& state,
                                                   int ranks) {
  const ShardLayout layout(graph, ranks);
  const std::vector<std::string> prefixes = SlotPrefixes(graph.job.optimizer());
  std::vector<Tensors> shards;
  for (int rank = 0; rank < ranks; ++rank) {
    ASSIGN_OR_RETURN(const SavedState own, SavedState::Find(graph, state, [&](size_t i) {
                       return layout.PieceOf(static_cast<int>(i), rank).values;
                     }));
    Tensors& tensors = shards.emplace_back(Tensors{{kPowersTensor, state.at(kPowersTensor)}});
    for (size_t slot = 0; slot < prefixes.size(); ++slot) {
      for (size_t i = 0; i < graph.parameters.size(); ++i) {
        for (const Piece& piece : own.arrays[slot][i])
          AddPiece(prefixes[slot] + graph.parameters[i].name, piece, tensors);
      }
    }
  }
  return shards;
}

std::map<std::string, Shape> SavedShapes(const Graph& graph) {
  std::map<std::string, Shape> shapes;
  for (const Parameter& parameter : graph.parameters) {
    if (!parameter.frozen) shapes[parameter.name] = parameter.shape;
  }
  return shapes;
}

std::optional<std::string> SavedState::DifferenceFrom(const Graph& graph,
                                                      const v1::StepResult& line) const {
  v1::StepResult own = line;
  own.clear_tensors();
  DescribeArrays(
      graph, arrays.size(), powers,
      [&](size_t slot, size_t i) { return DigestOfSaved(arrays[slot][i]); }, own);
  for (int i = 0; i < std::min(own.tensors_size(), line.tensors_size()); ++i) {
    own.mutable_tensors(i)->set_gradient(line.tensors(i).gradient());
    if (graph.parameters[i].frozen && !has_frozen)
      own.mutable_tensors(i)->set_weights(line.tensors(i).weights());
  }
  const std::optional<StepDifference> difference = StepDifference::Between(line, own);
  return difference ? std::optional(difference->first().name) : std::nullopt;
}

std::string FrozenDigest(const Graph& graph, const v1::StepResult& line) {
  return DigestOfFrozen(graph, [&](int i) { return line.tensors(i).weights(); });
}

std::string FrozenDigest(const Graph& graph, const Tensors& state) {
  return DigestOfFrozen(graph, [&](int i) {
    return DigestText(DigestOfSaved(
        {{0, state.at(std::string(kWeightsPrefix) + graph.parameters[i].name).bytes}}));
  });
}

void DescribeArrays(const Graph& graph, size_t slots, const BetaPowers& powers,
                    absl::FunctionRef<uint64_t(size_t, size_t)> digest_of, v1::StepResult& result) {
  std::vector<uint64_t> state_digests;
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    v1::TensorDigests& tensor = *result.add_tensors();
    tensor.set_name(graph.parameters[i].name);
    tensor.set_weights(DigestText(digest_of(0, i)));
    for (size_t slot = 1; slot < SlotsOf(graph.parameters[i], slots); ++slot)
      state_digests.push_back(digest_of(slot, i));
  }
  for (const double power : powers) state_digests.push_back(std::bit_cast<uint64_t>(power));
  result.set_state_digest(DigestText(CombineDigests(state_digests)));
}

}  // namespace samesum
