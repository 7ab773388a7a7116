#include "model/checks/shard_audit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <string>
#include <utility>

#include "kernels/isa.h"

namespace samesum {

ShardAudit::ShardAudit(const Graph& graph, const ShardLayout& layout, const Device& device,
                       Team& team, double share)
    : graph_(graph), layout_(layout), device_(device), team_(team) {
  // Of all shards together, so that an audit's cost does not grow with the model.
  constexpr int64_t kMostBlocks = 1024;
  if (share <= 0) return;
  const auto wanted = static_cast<int64_t>(
      std::ceil(share * static_cast<double>(layout.state_size) / kDigestBlock));
  for (int index = 0; index < std::ssize(layout.units); ++index) {
    const ShardLayout::Unit& unit = layout.units[index];
    if (unit.gradients == 0) continue;
    const int64_t most = std::max<int64_t>(kMostBlocks / layout.ranks / unit.gradients, 1);
    const int64_t size = std::min(std::min(wanted, most) * kDigestBlock, unit.slice);
    for (int64_t first = 0; first < unit.slice; first += size)
      windows_.push_back({index, {first, std::min(first + size, unit.slice)}});
    floats_ = std::max(floats_, size * layout.ranks * unit.gradients);
  }
  sums_.emplace(device, floats_);
}

absl::Status ShardAudit::StartStep(int64_t step, int64_t grains, int64_t waiting, int64_t arrays) {
  if (windows_.empty()) return absl::OkStatus();
  window_ = &windows_[(step - 1) % period()];
  sums_->Reset(grains);
  RETURN_IF_ERROR(sums_->Reserve(waiting));
  return GrowTo(arrays, device_, floats_, packed_);
}

void ShardAudit::Pack(const float* whole, float* packed) const {
  const Range part = window_->part;
  for (int rank = 0; rank < layout_.ranks; ++rank) {
    device_.Copy(part.size(), whole + rank * layout_.units[window_->unit].slice + part.begin,
                 packed + rank * part.size());
  }
}

void ShardAudit::Keep(int unit, int gradient, size_t subtree, const float* whole) {
  if (window_ != nullptr && unit == window_->unit)
    Pack(whole, packed_[subtree].get() + gradient * WindowFloats());
}

void ShardAudit::KeepFinished(int unit, const float* whole) {
  if (window_ != nullptr && unit == window_->unit) Pack(whole, sums_->sum(0));
}

void ShardAudit::AddRound(const Rounds::Round& round, const Rounds::Round::Own& own,
                          PeerQueue& queue, Peers& peers) {
  if (window_ == nullptr) return;
  const int gradients = layout_.units[window_->unit].gradients;
  const int64_t n = WindowFloats() * gradients;
  for (size_t sum = 0; sum < round.sums.size(); ++sum) {
    std::vector<float*> arrays;
    for (int64_t i = own.by_sum[sum].begin; i < own.by_sum[sum].end; ++i)
      arrays.push_back(packed_[i].get());
    if (arrays.empty()) arrays.push_back(packed_[own.subtrees.size() + sum].get());
    queue.Await(queue.Push([&] { return peers.Sum(round.sums[sum].cuts, arrays, n); },
                           /*meanwhile=*/false));
    sums_->Add(sums_->Push(round.sums[sum].grains), {0, n}, arrays[0]);
  }
  if (round.cuts.back() == round.grains)
    AddTied(device_, {}, sums_->sum(0), gradients, WindowFloats());
}

absl::StatusOr<Evidence> ShardAudit::RepeatUpdate(const Parameters& parameters, Peers& peers) {
  if (window_ == nullptr) return Evidence();
  const ShardLayout::Unit& unit = layout_.units[window_->unit];
  const Range part = window_->part;
  const std::vector<std::string> slots = SlotPrefixes(graph_.job.optimizer());

  // On the host, which for a GPU is a second implementation too.
  UpdateTask task = parameters.task();
  std::vector<float> gradients(WindowFloats());
  device_.Download(WindowFloats(), sums_->sum(0), gradients.data());
  task.sums = gradients.data();
  std::array<std::vector<float>, kMaxSlots> state;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    state[slot].resize(WindowFloats());
    float* const own = &state[slot][peers.rank() * part.size()];
    device_.Download(part.size(), parameters.SliceOf(slot, unit) + part.begin, own);
    RETURN_IF_ERROR(peers.AllGather(own, state[slot].data(), part.size() * int64_t{sizeof(float)}));
    task.slots[slot] = {state[slot].data(), nullptr};
  }

  struct Origin {
    int parameter;
    int rank;
    int64_t first_block;
  };
  std::vector<UpdatedArray> arrays;
  std::vector<Origin> origins;
  for (const int parameter : unit.parameters) {
    for (int rank = 0; rank < layout_.ranks; ++rank) {
      const auto [values, offset] = layout_.PieceOf(parameter, rank, part);
      if (values.empty()) continue;
      UpdatedArray& array =
          arrays.emplace_back(UpdatedArrayOf(graph_.job.optimizer(), graph_.parameters[parameter]));
      array.size = values.size();
      array.offset = array.gradient = rank * part.size() + offset;
      origins.push_back({parameter, rank, values.begin / kDigestBlock});
    }
  }
  const std::vector<UpdatedBlock> blocks = BlocksOf(arrays);
  std::vector<BlockFindings> findings(blocks.size());
  ASSIGN_OR_RETURN(const auto updater, FastestCpu().NewUpdater(arrays, team_));
  updater->SetTask(task);
  updater->Prepare(findings.data(), nullptr);

  // By parameter: of the gradient, and then of each slot.
  std::map<int, std::array<std::vector<uint64_t>, 1 + kMaxSlots>> digests;
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto [parameter, rank, first_block] = origins[blocks[i].array];
    const BlockFindings& found =
        rank == peers.rank() ? parameters.FindingsOf(parameter)[first_block + blocks[i].index]
                             : findings[i];
    digests[parameter][0].push_back(found.gradient);
    for (int slot = 0; slot < arrays[blocks[i].array].slots; ++slot)
      digests[parameter][1 + slot].push_back(found.after[slot]);
  }
  Evidence evidence;
  for (size_t kind = 0; kind <= slots.size(); ++kind) {
    // The optimizer's state is computed before the weights.
    const size_t slot = kind % slots.size();
    for (const auto& [parameter, own] : digests) {
      const std::string prefix = kind == 0 ? "gradient of " : "new " + slots[slot];
      evidence.push_back({.tensor = prefix + graph_.parameters[parameter].name,
                          .digest = CombineDigests(own[kind == 0 ? 0 : 1 + slot])});
    }
  }
  return evidence;
}

}  // namespace samesum
