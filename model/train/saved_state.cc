#include "model/train/saved_state.h"

#include <cstring>

#include "formats/file.h"
#include "formats/io/sha256.h"
#include "formats/runs/comparison.h"
#include "formats/runs/ledger.h"

namespace samesum {
namespace {

uint64_t DigestOfSaved(const Bytes& floats) {
  std::vector<uint64_t> digests;
  ReadThrough(floats, [&](std::string_view piece) {
    for (size_t at = 0; at < piece.size(); at += kDigestBlock * sizeof(float)) {
      const std::string_view block = piece.substr(at, kDigestBlock * sizeof(float));
      digests.push_back(DigestBlock(
          {reinterpret_cast<const float*>(block.data()), block.size() / sizeof(float)}));
    }
    return absl::OkStatus();
  }).IgnoreError();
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
  const auto find = [&](const std::string& name, v1::DType dtype,
                        const Shape& shape) -> absl::StatusOr<Tensor> {
    ASSIGN_OR_RETURN(Tensor tensor, FindTensor(checkpoint, name));
    if (tensor.dtype == dtype && tensor.shape == shape) return tensor;
    return Invalid("tensor %s must be %s %s", Quoted(name), v1::DType_Name(dtype),
                   ShapeText(shape));
  };
  SavedState state;
  for (const std::string& prefix : SlotPrefixes(graph.job.optimizer())) {
    std::vector<Tensor>& slot = state.arrays.emplace_back();
    for (const Parameter& parameter : graph.parameters) {
      slot.emplace_back();
      if (state.arrays.size() > 1 && !parameter.optimized()) continue;
      if (parameter.frozen && !checkpoint.contains(prefix + parameter.name)) {
        state.has_frozen = false;
        continue;
      }
      ASSIGN_OR_RETURN(slot.back(), find(prefix + parameter.name, v1::F32, parameter.shape));
    }
  }
  ASSIGN_OR_RETURN(const Tensor powers, find(kPowersTensor, v1::F64, {2}));
  std::memcpy(state.powers.data(), powers.bytes.data(), sizeof(BetaPowers));
  return state;
}

std::optional<std::string> SavedState::DifferenceFrom(const Graph& graph,
                                                      const v1::StepResult& line) const {
  v1::StepResult own = line;
  own.clear_tensors();
  DescribeArrays(
      graph, arrays.size(), powers,
      [&](size_t slot, size_t i) { return DigestOfSaved(arrays[slot][i].bytes); }, own);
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
    return DigestText(
        DigestOfSaved(state.at(std::string(kWeightsPrefix) + graph.parameters[i].name).bytes));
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
