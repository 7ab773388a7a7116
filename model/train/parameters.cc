#include "model/train/parameters.h"

#include <algorithm>
#include <cmath>

#include "formats/runs/ledger.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "model/train/saved_state.h"

namespace samesum {
namespace {

uint64_t DigestOfPowers(const BetaPowers& powers) {
  return CombineDigests(std::bit_cast<std::array<uint64_t, 2>>(powers));
}

}  // namespace

Parameters::Parameters(const Graph& graph, const Layout& layout, const Device& device)
    : graph_(&graph),
      layout_(&layout),
      device_(&device),
      slots_(SlotPrefixes(graph.job.optimizer())),
      first_blocks_{0},
      offsets_(graph.parameters.size()) {
  for (const bool optimized : {true, false}) {
    slot_sizes_.fill(slot_sizes_[0]);
    for (size_t i = 0; i < graph.parameters.size(); ++i) {
      const Parameter& parameter = graph.parameters[i];
      int64_t& end = parameter.frozen ? frozen_size_ : slot_sizes_[0];
      if (parameter.optimized() == optimized)
        offsets_[i] = std::exchange(end, end + RoundUp(parameter.size(), 16));
    }
  }
  // An update touches up to seven arrays, and should leave most of the cache to what follows.
  const int64_t piece_size = device.place().gpu == nullptr
                                 ? kDigestBlock
                                 : RoundUp(device.working_set_bytes() / 256, kDigestBlock);
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    const int64_t size = graph.parameters[i].size();
    for (int64_t at = 0; at < size; at += piece_size) {
      pieces_.push_back(
          {i, at, std::min(piece_size, size - at), first_blocks_.back() + at / kDigestBlock});
    }
    first_blocks_.push_back(first_blocks_.back() + CeilDiv(size, kDigestBlock));
  }
  gradient_digests_.resize(first_blocks_.back());
  squares_.resize(first_blocks_.back());
  for (size_t slot = 0; slot < slots_.size(); ++slot)
    fresh_digests_[slot].resize(first_blocks_.back());
}

absl::StatusOr<Parameters> Parameters::Create(const Graph& graph, const Layout& layout,
                                              const Device& device, int64_t large_bytes) {
  Parameters parameters(graph, layout, device);
  parameters.large_ = IsLarge(graph, device, large_bytes);
  for (State* state : {&parameters.current_, &parameters.next_}) {
    for (size_t slot = 0; slot < parameters.slots_.size(); ++slot)
      state->block_digests[slot].resize(parameters.first_blocks_.back());
    if (parameters.large_ && state == &parameters.next_) continue;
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

bool Parameters::IsLarge(const Graph& graph, const Device& device, int64_t large_bytes) {
  return device.place().gpu == nullptr && StateSize(graph) * int64_t{sizeof(float)} >= large_bytes;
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
         offsets_[parameter];
}

float* Parameters::GradientOf(const Piece& piece, float* sums) const {
  const std::vector<int64_t>& offsets = layout_->offsets[piece.parameter];
  return offsets.empty() ? nullptr : sums + offsets[0] + piece.first;
}

void Parameters::ForEachArray(absl::FunctionRef<void(size_t, size_t)> use) const {
  for (size_t turn = 1; turn <= slots_.size(); ++turn) {
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      if (turn % slots_.size() < SlotCount(i)) use(turn % slots_.size(), i);
    }
  }
}

absl::Status Parameters::Load(const Tensors& tensors) {
  ASSIGN_OR_RETURN(const SavedState saved, SavedState::Find(*graph_, tensors));
  if (!saved.has_frozen) return absl::InternalError("the state lacks its frozen tensors");
  absl::Status status;
  ForEachArray([&](size_t slot, size_t i) {
    const int64_t n = graph_->parameters[i].size();
    device_->Upload(n, committed(slot, i), [&](float* host) {
      saved.arrays[slot][i].ReadFloats(0, {host, host + n});
    });
    DropPages(saved.arrays[slot][i].bytes);
    device_->DigestBlocks(n, committed(slot, i), &current_.block_digests[slot][first_blocks_[i]]);
    status.Update(device_->Wait());
  });
  next_.block_digests = current_.block_digests;  // No update writes those of frozen weights.
  current_.powers = saved.powers;
  current_.powers_digest = DigestOfPowers(current_.powers);
  return status;
}

std::vector<NamedArray> Parameters::Committed() const {
  std::vector<NamedArray> arrays;
  ForEachArray([&](size_t slot, size_t i) {
    arrays.push_back({slots_[slot] + graph_->parameters[i].name, committed(slot, i),
                      graph_->parameters[i].size()});
  });
  return arrays;
}

std::string Parameters::StaleTensor() const {
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    const std::vector<uint64_t>& fresh = fresh_digests_[slot];
    const auto changed = std::ranges::mismatch(fresh, current_.block_digests[slot]).in1;
    if (changed == fresh.end()) continue;
    const auto after = std::ranges::upper_bound(first_blocks_, changed - fresh.begin());
    return slots_[slot] + graph_->parameters[after - first_blocks_.begin() - 1].name;
  }
  return DigestOfPowers(current_.powers) == current_.powers_digest ? "" : kPowersTensor;
}

absl::Status Parameters::HashAfresh() {
  ForEachArray([&](size_t slot, size_t i) {
    device_->DigestBlocks(graph_->parameters[i].size(), committed(slot, i),
                          &fresh_digests_[slot][first_blocks_[i]]);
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
  const std::shared_ptr<const void> loan = large_ ? Lend() : nullptr;
  Tensors tensors = {{kPowersTensor, {v1::F64, {2}, Bytes::Own(current_.powers)}}};
  ForEachArray([&](size_t slot, size_t i) {
    const Parameter& parameter = graph_->parameters[i];
    const float* const array = committed(slot, i);
    if (parameter.frozen && frozen == Frozen::kLeftOut)
      return device_->DigestBlocks(parameter.size(), array,
                                   &fresh_digests_[slot][first_blocks_[i]]);
    Bytes bytes({reinterpret_cast<const char*>(array), parameter.size() * sizeof(float)}, loan);
    if (!loan) {
      std::vector<float> values(parameter.size());
      device_->Download(parameter.size(), array, values.data());
      bytes = Bytes::Own(std::move(values));
    }
    FastestCpu().DigestBlocks(parameter.size(), reinterpret_cast<const float*>(bytes.data()),
                              &fresh_digests_[slot][first_blocks_[i]]);
    tensors[slots_[slot] + parameter.name] = {v1::F32, parameter.shape, std::move(bytes)};
  });
  RETURN_IF_ERROR(device_->Wait());
  return tensors;
}

std::array<BeforeAfter, kMaxSlots> Parameters::PlacesOf(const Piece& piece,
                                                        Passing& passing) const {
  std::array<BeforeAfter, kMaxSlots> slots{};
  for (size_t slot = 0; slot < SlotCount(piece.parameter); ++slot) {
    slots[slot] = {committed(slot, piece.parameter) + piece.first,
                   large_ ? passing[slot] : ArrayOf(next_, slot, piece.parameter) + piece.first};
  }
  return slots;
}

void Parameters::UpdatePiece(Piece& piece, float* sums, Divisors divisors, float clip) {
  const Parameter& parameter = graph_->parameters[piece.parameter];
  alignas(64) Passing passing;
  const std::array<BeforeAfter, kMaxSlots> slots = PlacesOf(piece, passing);
  piece.found = {};
  if (float* const gradient = GradientOf(piece, sums)) {
    if (const float divisor = divisors.Of(parameter); divisor != 1)
      device_->Divide(piece.size, divisor, gradient);
    device_->Check(piece.size, gradient, piece.found);
    device_->DigestBlocks(piece.size, gradient, &gradient_digests_[piece.first_block]);
    if (clip != 1 && parameter.optimized()) device_->Multiply(piece.size, clip, gradient);
    update_->Apply(*device_, parameter, piece.size, gradient, slots);
  }
  for (size_t slot = 0; slot < SlotCount(piece.parameter); ++slot) {
    device_->DigestBlocks(piece.size, slots[slot].before, &fresh_digests_[slot][piece.first_block]);
    if (parameter.frozen) continue;
    device_->Check(piece.size, slots[slot].after, piece.found);
    device_->DigestBlocks(piece.size, slots[slot].after,
                          &next_.block_digests[slot][piece.first_block]);
  }
}

void Parameters::ForEachPiece(Team& team, absl::FunctionRef<void(Piece&)> work) {
  team.Run([&](Share share) {
    const FloatMode mode;
    const Range mine = share.Of(std::ssize(pieces_));
    for (int64_t i = mine.begin; i < mine.end; ++i) work(pieces_[i]);
  });
}

// In binary64 no square of a binary32 overflows or vanishes.
absl::StatusOr<double> Parameters::NormOf(Team& team, float* sums, Divisors divisors) {
  std::ranges::fill(squares_, 0);
  ForEachPiece(team, [&](const Piece& piece) {
    const Parameter& parameter = graph_->parameters[piece.parameter];
    float* const gradient = GradientOf(piece, sums);
    if (const float divisor = divisors.Of(parameter); gradient != nullptr && divisor != 1)
      device_->Divide(piece.size, divisor, gradient);
    if (parameter.optimized())
      device_->SumSquares(piece.size, gradient, &squares_[piece.first_block]);
  });
  RETURN_IF_ERROR(device_->Wait());
  return std::sqrt(WideTree(squares_));
}

absl::StatusOr<NonFinite> Parameters::Prepare(Team& team, float* sums, Divisors divisors,
                                              int64_t step) {
  const v1::Optimizer& optimizer = graph_->job.optimizer();
  // The division shares the update's pass over memory, unless something must come between them.
  float clip = 1;
  if (optimizer.has_clip_norm()) {
    ASSIGN_OR_RETURN(const double norm, NormOf(team, sums, std::exchange(divisors, {})));
    gradient_norm_ = norm;
    if (std::isfinite(norm) && norm > optimizer.clip_norm())
      clip = static_cast<float>(optimizer.clip_norm() / norm);
  }

  if (large_) next_.arrays = {};
  next_.powers = update_.emplace(optimizer, current_.powers, step).powers();
  next_.powers_digest = DigestOfPowers(next_.powers);
  ForEachPiece(team, [&](Piece& piece) { UpdatePiece(piece, sums, divisors, clip); });
  RETURN_IF_ERROR(device_->Wait());
  NonFinite found;
  for (const Piece& piece : pieces_) found += piece.found;
  return found;
}

void Parameters::RepeatUpdate(Team& team, float* sums, const State& to) {
  ForEachPiece(team, [&](const Piece& piece) {
    float* const gradient = GradientOf(piece, sums);
    if (gradient == nullptr) return;
    std::array<BeforeAfter, kMaxSlots> slots{};
    for (size_t slot = 0; slot < SlotCount(piece.parameter); ++slot) {
      slots[slot] = {committed(slot, piece.parameter) + piece.first,
                     ArrayOf(to, slot, piece.parameter) + piece.first};
    }
    update_->Apply(*device_, graph_->parameters[piece.parameter], piece.size, gradient, slots);
  });
}

absl::Status Parameters::Reveal(Team& team, float* sums) {
  if (next_.arrays[0] != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(next_.arrays, AllocateState());
  RepeatUpdate(team, sums, next_);
  return absl::OkStatus();
}

absl::Status Parameters::Commit(Team& team, float* sums, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() +
                        timeout * CeilDiv(StateSize(*graph_) * int64_t{sizeof(float)}, 64 << 20);
  for (const std::future<void>& loan : loans_) {
    if (loan.wait_until(deadline) != std::future_status::ready) RETURN_IF_ERROR(Reveal(team, sums));
  }
  loans_.clear();
  // If this goes wrong, the state no longer has its digests, and the next step or Save finds out.
  if (next_.arrays[0] == nullptr) {
    RepeatUpdate(team, sums, current_);
    std::swap(current_.arrays, next_.arrays);
  }
  std::swap(current_, next_);
  if (large_) next_.arrays = {};
  return absl::OkStatus();
}

absl::StatusOr<double> Parameters::GradientNorm(Team& team, float* sums) {
  return gradient_norm_ ? *gradient_norm_ : NormOf(team, sums, Divisors());
}

Evidence Parameters::PreparedEvidence(float* sums) const {
  Evidence evidence;
  for (const NamedArray& array : layout_->ArraysIn(sums, layout_->size))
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

std::array<NonFiniteKinds, kMaxSlots> Parameters::CountPrepared(size_t parameter,
                                                                float* sums) const {
  std::array<NonFiniteKinds, kMaxSlots> kinds;
  alignas(64) Passing passing;
  const auto first =
      std::ranges::lower_bound(pieces_, first_blocks_[parameter], {}, &Piece::first_block);
  for (const Piece& piece : std::span(first, pieces_.end())) {
    if (piece.first_block >= first_blocks_[parameter + 1]) break;
    if (!piece.found.any()) continue;
    const std::array<BeforeAfter, kMaxSlots> slots = PlacesOf(piece, passing);
    if (large_)
      update_->Apply(*device_, graph_->parameters[parameter], piece.size, GradientOf(piece, sums),
                     slots);
    for (size_t slot = 0; slot < SlotCount(parameter); ++slot)
      kinds[slot] += NonFiniteKinds::Count(*device_, piece.size, slots[slot].after);
  }
  return kinds;
}

void Parameters::ShowPrepared(float* sums, SourceFinder& finder) const {
  for (size_t i = 0; i < graph_->parameters.size(); ++i) {
    const Parameter& parameter = graph_->parameters[i];
    if (parameter.frozen) continue;
    finder.NoteGradient(
        i, NonFiniteKinds::Count(*device_, parameter.size(), sums + layout_->offsets[i][0]));
    const std::array<NonFiniteKinds, kMaxSlots> kinds = CountPrepared(i, sums);
    // The state is computed before the weights.
    for (size_t turn = 1; turn <= slots_.size(); ++turn) {
      const size_t slot = turn % slots_.size();
      finder.NoteUpdate(i, "new " + slots_[slot] + parameter.name, kinds[slot]);
    }
  }
}

uint64_t Parameters::DigestOf(size_t parameter, std::span<const uint64_t> block_digests) const {
  const int64_t first = first_blocks_[parameter];
  return CombineDigests(block_digests.subspan(first, first_blocks_[parameter + 1] - first));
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
  if (gradient_norm_)
    result.set_gradient_norm(std::isnan(*gradient_norm_) ? kCanonicalNan : *gradient_norm_);
}

}  // namespace samesum
