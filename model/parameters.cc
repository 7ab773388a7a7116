#include "model/parameters.h"

#include <algorithm>
#include <cmath>

#include "formats/ledger.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "model/saved_state.h"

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
      first_blocks_{0} {
  // An update touches up to seven arrays, and should leave most of the cache to what follows.
  const int64_t piece_size = device.place().gpu == nullptr
                                 ? kDigestBlock
                                 : RoundUp(device.working_set_bytes() / 256, kDigestBlock);
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    const int64_t size = graph.parameters[i].size();
    for (int64_t at = 0; at < size; at += piece_size) {
      pieces_.push_back({layout.offsets[i] + at, std::min(piece_size, size - at),
                         first_blocks_.back() + at / kDigestBlock, graph.parameters[i].normalized});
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
  parameters.large_ =
      device.place().gpu == nullptr &&
      std::ssize(parameters.slots_) * layout.size * int64_t{sizeof(float)} >= large_bytes;
  for (State* state : {&parameters.current_, &parameters.next_}) {
    for (size_t slot = 0; slot < parameters.slots_.size(); ++slot) {
      state->block_digests[slot].resize(parameters.first_blocks_.back());
      if (parameters.large_ && state == &parameters.next_) continue;
      ASSIGN_OR_RETURN(state->arrays[slot], device.Allocate(layout.size));
    }
  }
  return parameters;
}

absl::Status Parameters::Load(const Tensors& tensors) {
  ASSIGN_OR_RETURN(const SavedState saved, SavedState::Find(*graph_, tensors));
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      const Tensor& tensor = saved.arrays[slot][i];
      const int64_t n = graph_->parameters[i].size();
      float* const array = &current_.arrays[slot][layout_->offsets[i]];
      device_->Upload(n, array, [&](float* host) { tensor.ReadFloats(0, {host, host + n}); });
      device_->DigestBlocks(n, array, &current_.block_digests[slot][first_blocks_[i]]);
      RETURN_IF_ERROR(device_->Wait());
    }
  }
  current_.powers = saved.powers;
  current_.powers_digest = DigestOfPowers(current_.powers);
  return absl::OkStatus();
}

std::vector<NamedArray> Parameters::Committed() const {
  std::vector<NamedArray> arrays;
  // The optimizer's state is computed before the weights.
  for (size_t turn = 1; turn <= slots_.size(); ++turn) {
    const size_t slot = turn % slots_.size();
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      const Parameter& parameter = graph_->parameters[i];
      arrays.push_back({slots_[slot] + parameter.name, &current_.arrays[slot][layout_->offsets[i]],
                        parameter.size()});
    }
  }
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
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    for (const Piece& piece : pieces_) {
      device_->DigestBlocks(piece.size, &current_.arrays[slot][piece.offset],
                            &fresh_digests_[slot][piece.first_block]);
    }
  }
  return device_->Wait();
}

std::shared_ptr<const void> Parameters::Lend() {
  const auto loan = std::make_shared<std::pair<decltype(State::arrays), std::promise<void>>>();
  loan->first = current_.arrays;
  loans_.push_back(loan->second.get_future());  // A promise that is dropped makes it ready.
  return loan;
}

absl::StatusOr<Tensors> Parameters::Save() {
  const std::shared_ptr<const void> loan = large_ ? Lend() : nullptr;
  Tensors tensors = {{kPowersTensor, {v1::F64, {2}, Bytes::Own(current_.powers)}}};
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      const Parameter& parameter = graph_->parameters[i];
      const float* const array = &current_.arrays[slot][layout_->offsets[i]];
      Bytes bytes({reinterpret_cast<const char*>(array), parameter.size() * sizeof(float)}, loan);
      if (!loan) {
        std::vector<float> values(parameter.size());
        device_->Download(parameter.size(), array, values.data());
        bytes = Bytes::Own(std::move(values));
      }
      FastestCpu().DigestBlocks(parameter.size(), reinterpret_cast<const float*>(bytes.data()),
                                &fresh_digests_[slot][first_blocks_[i]]);
      tensors[slots_[slot] + parameter.name] = {v1::F32, parameter.shape, std::move(bytes)};
    }
  }
  RETURN_IF_ERROR(device_->Wait());
  return tensors;
}

std::array<BeforeAfter, kMaxSlots> Parameters::SlotsOf(const Piece& piece, Passing& passing) const {
  std::array<BeforeAfter, kMaxSlots> slots{};
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    slots[slot] = {&current_.arrays[slot][piece.offset],
                   large_ ? passing[slot] : &next_.arrays[slot][piece.offset]};
  }
  return slots;
}

void Parameters::UpdatePiece(Piece& piece, float* sums, float rows, float clip) {
  float* const gradient = sums + piece.offset;
  if (rows != 1 && !piece.finished) device_->Divide(piece.size, rows, gradient);
  piece.found = {};
  device_->Check(piece.size, gradient, piece.found);
  device_->DigestBlocks(piece.size, gradient, &gradient_digests_[piece.first_block]);
  if (clip != 1) device_->Multiply(piece.size, clip, gradient);

  alignas(64) Passing passing;
  const std::array<BeforeAfter, kMaxSlots> slots = SlotsOf(piece, passing);
  update_->Apply(*device_, piece.size, gradient, slots);
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    device_->DigestBlocks(piece.size, slots[slot].before, &fresh_digests_[slot][piece.first_block]);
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
absl::StatusOr<double> Parameters::NormOf(Team& team, const float* sums) {
  ForEachPiece(team, [&](const Piece& piece) {
    device_->SumSquares(piece.size, sums + piece.offset, &squares_[piece.first_block]);
  });
  RETURN_IF_ERROR(device_->Wait());
  return std::sqrt(WideTree(squares_));
}

absl::StatusOr<NonFinite> Parameters::Prepare(Team& team, float* sums, int64_t rows, int64_t step) {
  const v1::Optimizer& optimizer = graph_->job.optimizer();
  // The division shares the update's pass over memory, unless something must come between them.
  auto divisor = static_cast<float>(rows);
  float clip = 1;
  if (optimizer.has_clip_norm()) {
    ForEachPiece(team, [&](const Piece& piece) {
      if (!piece.finished) device_->Divide(piece.size, divisor, sums + piece.offset);
    });
    divisor = 1;
    ASSIGN_OR_RETURN(const double norm, NormOf(team, sums));
    gradient_norm_ = norm;
    if (std::isfinite(norm) && norm > optimizer.clip_norm())
      clip = static_cast<float>(optimizer.clip_norm() / norm);
  }

  if (large_) next_.arrays = {};
  next_.powers = update_.emplace(optimizer, current_.powers, step).powers();
  next_.powers_digest = DigestOfPowers(next_.powers);
  ForEachPiece(team, [&](Piece& piece) { UpdatePiece(piece, sums, divisor, clip); });
  RETURN_IF_ERROR(device_->Wait());
  NonFinite found;
  for (const Piece& piece : pieces_) found += piece.found;
  return found;
}

void Parameters::RepeatUpdate(Team& team, const float* sums, const State& to) {
  ForEachPiece(team, [&](const Piece& piece) {
    std::array<BeforeAfter, kMaxSlots> slots{};
    for (size_t slot = 0; slot < slots_.size(); ++slot) {
      slots[slot] = {&current_.arrays[slot][piece.offset], &to.arrays[slot][piece.offset]};
    }
    update_->Apply(*device_, piece.size, sums + piece.offset, slots);
    NonFinite known;
    for (size_t slot = 0; slot < slots_.size() && piece.found.any(); ++slot) {
      device_->Check(piece.size, slots[slot].after, known);
    }
  });
}

absl::Status Parameters::Reveal(Team& team, const float* sums) {
  if (next_.arrays[0] != nullptr) return absl::OkStatus();
  std::array<DeviceArray, kMaxSlots> arrays;
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    ASSIGN_OR_RETURN(arrays[slot], device_->Allocate(layout_->size));
  }
  next_.arrays = std::move(arrays);
  RepeatUpdate(team, sums, next_);
  return absl::OkStatus();
}

absl::Status Parameters::Commit(Team& team, const float* sums, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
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

absl::StatusOr<double> Parameters::GradientNorm(Team& team, const float* sums) {
  return gradient_norm_ ? *gradient_norm_ : NormOf(team, sums);
}

Evidence Parameters::PreparedEvidence(float* sums) const {
  Evidence evidence;
  for (const NamedArray& array : layout_->GradientsIn(sums, *graph_))
    evidence.push_back(large_ ? Exhibit::Hashed(*device_, array) : Exhibit::Of(*device_, array));
  // The state is computed before the weights.
  for (size_t turn = 1; turn <= slots_.size(); ++turn) {
    const size_t slot = turn % slots_.size();
    for (size_t i = 0; i < graph_->parameters.size(); ++i) {
      const Parameter& parameter = graph_->parameters[i];
      const std::string name = "new " + slots_[slot] + parameter.name;
      evidence.push_back(
          large_ ? Exhibit{.tensor = name, .digest = DigestOf(i, next_.block_digests[slot])}
                 : Exhibit::Of(*device_,
                               {name, &next_.arrays[slot][layout_->offsets[i]], parameter.size()}));
    }
  }
  evidence.push_back({.tensor = "digests of the update", .digest = PreparedDigest()});
  return evidence;
}

std::array<NonFiniteKinds, kMaxSlots> Parameters::CountPrepared(size_t parameter,
                                                                const float* sums) const {
  std::array<NonFiniteKinds, kMaxSlots> kinds;
  alignas(64) Passing passing;
  const auto first =
      std::ranges::lower_bound(pieces_, first_blocks_[parameter], {}, &Piece::first_block);
  for (const Piece& piece : std::span(first, pieces_.end())) {
    if (piece.first_block >= first_blocks_[parameter + 1]) break;
    if (!piece.found.any()) continue;
    const std::array<BeforeAfter, kMaxSlots> slots = SlotsOf(piece, passing);
    if (large_) update_->Apply(*device_, piece.size, sums + piece.offset, slots);
    for (size_t slot = 0; slot < slots_.size(); ++slot)
      kinds[slot] += NonFiniteKinds::Count(*device_, piece.size, slots[slot].after);
  }
  return kinds;
}

void Parameters::ShowPrepared(const float* sums, SourceFinder& finder) const {
  for (size_t i = 0; i < graph_->parameters.size(); ++i) {
    const Parameter& parameter = graph_->parameters[i];
    finder.NoteGradient(
        i, NonFiniteKinds::Count(*device_, parameter.size(), sums + layout_->offsets[i]));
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
    result.mutable_tensors(i)->set_gradient(DigestText(DigestOf(i, gradient_digests_)));
  }
  if (gradient_norm_)
    result.set_gradient_norm(std::isnan(*gradient_norm_) ? kCanonicalNan : *gradient_norm_);
}

}  // namespace samesum
