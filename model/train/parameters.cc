#include "model/train/parameters.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/runs/ledger.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "model/train/saved_state.h"

namespace samesum {
namespace {

uint64_t DigestOfPowers(const BetaPowers& powers) {
  return CombineDigests(std::bit_cast<std::array<uint64_t, 2>>(powers));
}

int64_t StateBytes(const Graph& graph, int shards) {
  return Parameters::StateSize(graph) * int64_t{sizeof(float)} / shards;
}

}  // namespace

Parameters::Parameters(const Graph& graph, const Layout& layout, const Device& device)
    : graph_(&graph),
      layout_(&layout),
      device_(&device),
      slots_(SlotPrefixes(graph.job.optimizer())),
      first_blocks_{0},
      held_(graph.parameters.size()) {
  for (const Parameter& parameter : graph.parameters)
    first_blocks_.push_back(first_blocks_.back() + CeilDiv(parameter.size(), kDigestBlock));
  findings_.resize(first_blocks_.back());
  gradient_digests_.resize(first_blocks_.back());
  for (size_t slot = 0; slot < slots_.size(); ++slot)
    fresh_digests_[slot].resize(first_blocks_.back());
}

// Those with all slots lie first.
void Parameters::HoldAll() {
  for (const bool optimized : {true, false}) {
    slot_sizes_.fill(slot_sizes_[0]);
    for (size_t i = 0; i < held_.size(); ++i) {
      const Parameter& parameter = graph_->parameters[i];
      if (parameter.optimized() != optimized) continue;
      int64_t& end = parameter.frozen ? frozen_size_ : slot_sizes_[0];
      held_[i] = {{0, parameter.size()}, std::exchange(end, end + RoundUp(parameter.size(), 16))};
      if (!parameter.frozen) held_[i].gradient = layout_->offsets[i][0];
    }
  }
}

void Parameters::Hold(const OwnShard& shard) {
  slot_sizes_.fill(shard.layout->state_size);
  frozen_size_ = shard.layout->frozen_size;
  for (int i = 0; i < std::ssize(held_); ++i) {
    const ShardLayout::Unit& unit = shard.layout->UnitOf(i);
    const auto [values, offset] = shard.layout->PieceOf(i, shard.rank);
    held_[i] = {values, unit.offset + offset};
    if (unit.gradients > 0) held_[i].gradient = unit.gradient + offset;
  }
}

absl::StatusOr<Parameters> Parameters::Create(const Graph& graph, const Layout& layout,
                                              const Device& device, Team& team, int64_t large_bytes,
                                              std::optional<OwnShard> shard) {
  Parameters parameters(graph, layout, device);
  shard ? parameters.Hold(*shard) : parameters.HoldAll();
  std::vector<int64_t> numbers;
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    parameters.held_[i].first_block = std::ssize(numbers);
    const Range blocks = parameters.HeldBlocks(i);
    for (int64_t block = blocks.begin; block < blocks.end; ++block) numbers.push_back(block);
  }
  const int shards = shard ? shard->layout->ranks : 1;
  parameters.held_blocks_ = std::ssize(numbers);
  parameters.held_bytes_ = StateBytes(graph, shards);
  parameters.large_ = parameters.held_bytes_ >= large_bytes;
  parameters.in_place_ = UpdatesInPlace(graph, device, large_bytes, shards);
  ASSIGN_OR_RETURN(parameters.updater_, device.NewUpdater(parameters.UpdatedArrays(), team));
  if (shard) parameters.sharded_.emplace(device, *parameters.updater_, std::move(numbers));
  for (State* state : {&parameters.current_, &parameters.next_}) {
    for (size_t slot = 0; slot < parameters.slots_.size(); ++slot)
      state->block_digests[slot].resize(parameters.first_blocks_.back());
    if (parameters.in_place_ && state == &parameters.next_) continue;
    ASSIGN_OR_RETURN(state->arrays, parameters.AllocateState());
  }
  if (parameters.frozen_size_ > 0) {
    ASSIGN_OR_RETURN(parameters.frozen_, device.Allocate(parameters.frozen_size_));
  }
  return parameters;
}

int64_t Parameters::StateSize(const Graph& graph) {
  const size_t slots = SlotPrefixes(graph.job.optimizer()).size();
  int64_t size = 0;
  for (const Parameter& parameter : graph.parameters)
    size += static_cast<int64_t>(SlotsOf(parameter, slots)) * parameter.size();
  return size;
}

// On a GPU, block16's packed weights take the room of the second copy.
bool Parameters::UpdatesInPlace(const Graph& graph, const Device& device, int64_t large_bytes,
                                int shards) {
  return StateBytes(graph, shards) >= large_bytes ||
         (device.place().gpu != nullptr && graph.job.precision() == v1::Job::block16);
}

Range Parameters::HeldBlocks(size_t parameter) const {
  const Range values = HeldOf(parameter);
  return Range{values.begin / kDigestBlock, CeilDiv(values.end, kDigestBlock)}.Shifted(
      first_blocks_[parameter]);
}

const Parameter& Parameters::OwnerOf(int64_t block) const {
  return graph_
      ->parameters[std::ranges::upper_bound(first_blocks_, block) - first_blocks_.begin() - 1];
}

std::vector<UpdatedArray> Parameters::UpdatedArrays() const {
  std::vector<UpdatedArray> arrays;
  for (size_t i = 0; i < graph_->parameters.size(); ++i) {
    UpdatedArray& array =
        arrays.emplace_back(UpdatedArrayOf(graph_->job.optimizer(), graph_->parameters[i]));
    array.size = HeldOf(i).size();
    array.offset = held_[i].offset;
    array.gradient = held_[i].gradient;
  }
  return arrays;
}

absl::StatusOr<std::array<DeviceArray, kMaxSlots>> Parameters::AllocateState() const {
  std::array<DeviceArray, kMaxSlots> arrays;
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    ASSIGN_OR_RETURN(arrays[slot], device_->Allocate(std::max<int64_t>(slot_sizes_[slot], 1)));
  }
  return arrays;
}

float* Parameters::ArrayOf(const State& state, size_t slot, size_t parameter) const {
  return (graph_->parameters[parameter].frozen ? frozen_ : state.arrays[slot]).get() +
         held_[parameter].offset;
}

void Parameters::ForEachArray(absl::FunctionRef<void(size_t, size_t)> use) const {
  for (size_t turn = 1; turn <= slots_.size(); ++turn) {
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      if (turn % slots_.size() < SlotCount(i) && !HeldOf(i).empty()) use(turn % slots_.size(), i);
    }
  }
}

absl::Status Parameters::Load(const Tensors& tensors) {
  ASSIGN_OR_RETURN(const SavedState saved,
                   SavedState::Find(*graph_, tensors, [&](size_t i) { return HeldOf(i); }));
  if (!saved.has_frozen) return absl::InternalError("the state lacks its frozen tensors");
  absl::Status status;
  ForEachArray([&](size_t slot, size_t i) {
    float* next = committed(slot, i);
    for (const Piece& piece : saved.arrays[slot][i]) {
      status.Update(ReadThrough(piece.bytes, [&](std::string_view part) {
        const int64_t n = std::ssize(part) / int64_t{sizeof(float)};
        device_->Upload(n, std::exchange(next, next + n),
                        [&](float* host) { std::memcpy(host, part.data(), part.size()); });
        return absl::OkStatus();
      }));
    }
    device_->DigestBlocks(HeldOf(i).size(), committed(slot, i),
                          &current_.block_digests[slot][HeldBlocks(i).begin]);
    status.Update(device_->Wait());
  });
  next_.block_digests = current_.block_digests;  // No update writes those of frozen weights.
  current_.powers = saved.powers;
  current_.powers_digest = DigestOfPowers(current_.powers);
  return status;
}

absl::Status Parameters::Meet(Peers& peers) {
  for (size_t slot = 0; sharded_ && slot < slots_.size(); ++slot) {
    std::vector<uint64_t> digests(first_blocks_.back());
    for (size_t i = 0; i < held_.size(); ++i) {
      const Range held = HeldBlocks(i);
      std::copy_n(current_.block_digests[slot].begin() + held.begin, held.size(),
                  digests.begin() + held.begin);
    }
    RETURN_IF_ERROR(peers.Merge(std::span(digests)));
    current_.block_digests[slot] = next_.block_digests[slot] = digests;
  }
  return absl::OkStatus();
}

std::vector<NamedArray> Parameters::Committed() const {
  std::vector<NamedArray> arrays;
  ForEachArray([&](size_t slot, size_t i) {
    arrays.push_back(
        {slots_[slot] + graph_->parameters[i].name, committed(slot, i), HeldOf(i).size()});
  });
  return arrays;
}

std::string Parameters::StaleTensor() const {
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    for (size_t i = 0; i < held_.size(); ++i) {
      const Range held = HeldBlocks(i);
      const auto fresh = fresh_digests_[slot].begin();
      if (!std::equal(fresh + held.begin, fresh + held.end,
                      current_.block_digests[slot].begin() + held.begin))
        return slots_[slot] + graph_->parameters[i].name;
    }
  }
  return DigestOfPowers(current_.powers) == current_.powers_digest ? "" : kPowersTensor;
}

absl::Status Parameters::HashAfresh() {
  ForEachArray([&](size_t slot, size_t i) {
    device_->DigestBlocks(HeldOf(i).size(), committed(slot, i),
                          &fresh_digests_[slot][HeldBlocks(i).begin]);
  });
  return device_->Wait();
}

std::shared_ptr<const void> Parameters::Lend() {
  const auto loan =
      std::make_shared<std::tuple<decltype(State::arrays), DeviceArray, std::promise<void>>>(
          current_.arrays, frozen_, std::promise<void>());
  loans_.push_back(std::get<2>(*loan).get_future());  // A promise that is dropped makes it ready.
  return loan;
}

absl::StatusOr<Tensors> Parameters::Save(Frozen frozen) {
  const std::shared_ptr<const void> loan =
      large_ && device_->place().gpu == nullptr ? Lend() : nullptr;
  Tensors tensors = {{kPowersTensor, {v1::F64, {2}, Bytes::Own(current_.powers)}}};
  ForEachArray([&](size_t slot, size_t i) {
    const Parameter& parameter = graph_->parameters[i];
    const float* const array = committed(slot, i);
    const int64_t n = HeldOf(i).size();
    uint64_t* const digests = &fresh_digests_[slot][HeldBlocks(i).begin];
    if (parameter.frozen && frozen == Frozen::kLeftOut)
      return device_->DigestBlocks(n, array, digests);
    Bytes bytes({reinterpret_cast<const char*>(array), n * sizeof(float)}, loan);
    if (!loan) {
      std::vector<float> values(n);
      device_->Download(n, array, values.data());
      bytes = Bytes::Own(std::move(values));
    }
    FastestCpu().DigestBlocks(n, reinterpret_cast<const float*>(bytes.data()), digests);
    const std::string name = slots_[slot] + parameter.name;
    if (sharded_) return AddPiece(name, {HeldOf(i).begin, std::move(bytes)}, tensors);
    tensors[name] = {v1::F32, parameter.shape, std::move(bytes)};
  });
  RETURN_IF_ERROR(device_->Wait());
  return tensors;
}

absl::Status Parameters::Prepare(float* sums, float loss_divisor, float rows, int64_t step,
                                 Peers& peers, const Tamper& tamper) {
  const v1::Optimizer& optimizer = graph_->job.optimizer();
  if (in_place_) next_.arrays = {};
  next_.powers = current_.powers;
  task_ = {.rule = RuleOfStep(optimizer, step, next_.powers),
           .clip_norm = optimizer.clip_norm(),
           .loss_divisor = loss_divisor,
           .rows = rows,
           .sums = sums,
           .frozen = frozen_.get()};
  for (int slot = 0; slot < kMaxSlots; ++slot)
    task_.slots[slot] = {current_.arrays[slot].get(), next_.arrays[slot].get()};
  next_.powers_digest = DigestOfPowers(next_.powers);
  if (sharded_) {
    ASSIGN_OR_RETURN(norm_, sharded_->Prepare(task_, peers, findings_, [&](float* digest) {
      if (tamper) tamper({Exposed::kUpdate, step, digest});
    }));
  } else {
    updater_->SetTask(task_);
    updater_->Prepare(findings_.data(), &norm_);
  }
  return absl::OkStatus();
}

std::optional<v1::Divergence> Parameters::Unrepeated() const {
  if (!sharded_ || !sharded_->unrepeated()) return std::nullopt;
  v1::Divergence finding;
  finding.set_tensor("new " + slots_[0] + OwnerOf(*sharded_->unrepeated()).name);
  return finding;
}

NonFinite Parameters::TakeFindings() {
  NonFinite found;
  for (size_t i = 0; i < graph_->parameters.size(); ++i) {
    const size_t slots = SlotCount(i);
    const bool frozen = graph_->parameters[i].frozen;
    for (int64_t block = first_blocks_[i]; block < first_blocks_[i + 1]; ++block) {
      const BlockFindings& findings = findings_[block];
      found += {findings.nan, findings.inf};
      gradient_digests_[block] = findings.gradient;
      for (size_t slot = 0; slot < slots; ++slot) {
        fresh_digests_[slot][block] = findings.before[slot];
        if (!frozen) next_.block_digests[slot][block] = findings.after[slot];
      }
    }
  }
  return found;
}

void Parameters::RepeatUpdate(const State& to) {
  updater_->Repeat({0, held_blocks_}, {to.arrays[0].get(), to.arrays[1].get(), to.arrays[2].get()},
                   0);
}

absl::Status Parameters::Reveal() {
  if (next_.arrays[0] != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(next_.arrays, AllocateState());
  RepeatUpdate(next_);
  return absl::OkStatus();
}

absl::Status Parameters::Commit(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout * CeilDiv(held_bytes_, 64 << 20);
  for (const std::future<void>& loan : loans_) {
    if (loan.wait_until(deadline) != std::future_status::ready) RETURN_IF_ERROR(Reveal());
  }
  loans_.clear();
  // If this goes wrong, the state no longer has its digests, and the next step or Save finds out.
  if (next_.arrays[0] == nullptr) {
    RepeatUpdate(current_);
    std::swap(current_.arrays, next_.arrays);
  }
  std::swap(current_, next_);
  if (in_place_) next_.arrays = {};
  return absl::OkStatus();
}

absl::StatusOr<double> Parameters::GradientNorm() {
  if (clips() || sharded_) return norm_;
  std::vector<double> squares(first_blocks_.back());
  updater_->SumSquares(squares.data());
  RETURN_IF_ERROR(device_->Wait());
  return std::sqrt(WideTree(squares));
}

absl::StatusOr<Evidence> Parameters::PreparedEvidence() {
  updater_->StoreGradients();
  if (!large_) RETURN_IF_ERROR(Reveal());
  Evidence evidence;
  for (const NamedArray& array : layout_->ArraysIn(task_.sums, layout_->size))
    evidence.push_back(large_ ? ArrayRecord::Hashed(*device_, array)
                              : ArrayRecord::Of(*device_, array));
  ForEachArray([&](size_t slot, size_t i) {
    const std::string name = "new " + slots_[slot] + graph_->parameters[i].name;
    evidence.push_back(
        large_ ? ArrayRecord{.tensor = name, .digest = DigestOf(i, next_.block_digests[slot])}
               : ArrayRecord::Of(*device_,
                                 {name, ArrayOf(next_, slot, i), graph_->parameters[i].size()}));
  });
  evidence.push_back({.tensor = "digests of the update", .digest = PreparedDigest()});
  return evidence;
}

// The update is computed once more, a part at a time, since it may have no copy.
absl::StatusOr<std::array<NonFiniteKinds, kMaxSlots>> Parameters::CountPrepared(size_t parameter) {
  constexpr int64_t kAtOnce = 64 * kDigestBlock;
  std::array<NonFiniteKinds, kMaxSlots> kinds;
  const int64_t size = HeldOf(parameter).size();
  const int64_t room = RoundUp(std::min(size, kAtOnce), 16);
  DeviceArray part;
  for (int64_t at = 0; at < size; at += kAtOnce) {
    const int64_t n = std::min(kAtOnce, size - at);
    const Range blocks = Range{0, CeilDiv(n, kDigestBlock)}.Shifted(at / kDigestBlock);
    if (std::ranges::none_of(
            std::span(findings_).subspan(HeldBlocks(parameter).begin + blocks.begin, blocks.size()),
            [](const BlockFindings& in) { return in.nan + in.inf > 0; })) {
      continue;
    }
    if (part == nullptr) {
      ASSIGN_OR_RETURN(part, device_->Allocate(kMaxSlots * room));
    }
    const std::array to = {part.get(), part.get() + room, part.get() + 2 * room};
    updater_->Repeat(blocks.Shifted(held_[parameter].first_block), to,
                     held_[parameter].offset + at);
    for (size_t slot = 0; slot < SlotCount(parameter); ++slot)
      kinds[slot] += NonFiniteKinds::Count(*device_, n, to[slot]);
  }
  return kinds;
}

absl::Status Parameters::ShowPrepared(SourceFinder& finder, Peers& peers) {
  updater_->StoreGradients();
  // For each parameter: three counts for its gradient, and for each of its slots.
  std::vector<int64_t> counts;
  for (size_t i = 0; i < held_.size(); ++i) {
    if (graph_->parameters[i].frozen) continue;
    const NonFiniteKinds gradient =
        NonFiniteKinds::Count(*device_, HeldOf(i).size(), GradientOf(i, task_.sums));
    ASSIGN_OR_RETURN(const auto slots, CountPrepared(i));
    for (const NonFiniteKinds& kinds : {gradient, slots[0], slots[1], slots[2]})
      counts.insert(counts.end(), {kinds.nan, kinds.plus_inf, kinds.minus_inf});
  }
  if (sharded_) RETURN_IF_ERROR(peers.Total(counts));

  const int64_t* own = counts.data();
  const auto kinds = [&](size_t k) {
    return NonFiniteKinds{own[3 * k], own[3 * k + 1], own[3 * k + 2]};
  };
  for (size_t i = 0; i < held_.size(); ++i) {
    const Parameter& parameter = graph_->parameters[i];
    if (parameter.frozen) continue;
    finder.NoteGradient(i, kinds(0));
    // The state is computed before the weights.
    for (size_t turn = 1; turn <= slots_.size(); ++turn) {
      const size_t slot = turn % slots_.size();
      finder.NoteUpdate(i, "new " + slots_[slot] + parameter.name, kinds(1 + slot));
    }
    own += int64_t{3} * (1 + kMaxSlots);
  }
  return absl::OkStatus();
}

uint64_t Parameters::DigestOf(size_t parameter, std::span<const uint64_t> block_digests) const {
  return CombineDigests(BlocksIn(parameter, block_digests));
}

uint64_t Parameters::PreparedDigest() const {
  std::array<uint64_t, kMaxSlots + 3> digests = {CombineDigests(gradient_digests_),
                                                 std::bit_cast<uint64_t>(next_.powers[0]),
                                                 std::bit_cast<uint64_t>(next_.powers[1])};
  std::ranges::transform(next_.block_digests, digests.begin() + 3, &CombineDigests);
  return CombineDigests(digests);
}

void Parameters::Describe(v1::StepResult& result) const {
  DescribeArrays(
      *graph_, slots_.size(), current_.powers,
      [&](size_t slot, size_t i) { return DigestOf(i, current_.block_digests[slot]); }, result);
  for (int i = 0; i < result.tensors_size(); ++i) {
    if (!graph_->parameters[i].frozen)
      result.mutable_tensors(i)->set_gradient(DigestText(DigestOf(i, gradient_digests_)));
  }
  if (clips() && task_.sums != nullptr)
    result.set_gradient_norm(std::isnan(norm_) ? kCanonicalNan : norm_);
}

}  // namespace samesum
