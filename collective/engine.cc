#include "collective/engine.h"

#include <cstring>

#include "kernels/float_mode.h"

namespace samesum::collective {

namespace {

static_assert(sizeof(Call) == kHeaderBytes);

Call Announced(Bytes message) {
  Call call;
  if (message.size() >= sizeof call) std::memcpy(&call, message.data(), sizeof call);
  return call;
}

Call With(Call call, Payload payload) {
  call.payload = payload;
  return call;
}

bool IsInPlace(const Plan& plan, const Buffers& buffers) {
  const uintptr_t input = reinterpret_cast<uintptr_t>(buffers.output) - plan.gap_in_place;
  return std::ranges::any_of(
      buffers.inputs, [&](const void* one) { return reinterpret_cast<uintptr_t>(one) == input; });
}

}  // namespace

// In each tick, every chunk under way finishes one stage and sends for the next. So a message has a
// whole tick to arrive. And a send only ever waits for its peer to read what is two ticks old,
// which that peer can do without this rank's help: there is no deadlock.
absl::Status Engine::Run(const Call& call, const Plan& plan, const Buffers& buffers) {
  RETURN_IF_ERROR(waiter_.StartCall());
  const bool in_place = IsInPlace(plan, buffers);
  const int64_t stages = std::ssize(plan.last.stages);
  const int64_t under_way = std::min(plan.chunks, stages + 1);
  const int64_t scratch_bytes = std::max(plan.full.scratch_bytes, plan.last.scratch_bytes);
  if (std::ssize(scratch_) < under_way * scratch_bytes) scratch_.resize(under_way * scratch_bytes);

  for (int64_t tick = 0; tick < plan.chunks + stages; ++tick) {
    for (int64_t index = std::min(tick, plan.chunks - 1); index >= 0 && tick - index <= stages;
         --index) {
      const Chunk chunk{plan.OfChunk(index), buffers, in_place, index * plan.chunk_bytes,
                        scratch_.data() + (index == 0 ? 0 : index % under_way * scratch_bytes)};
      const int64_t stage = tick - index;
      if (stage > 0 && !chunk.plan.stages[stage - 1].empty()) {
        const FloatMode mode;  // Slow to read, so that is done while the messages travel.
        const Stage& ending = chunk.plan.stages[stage - 1];
        RETURN_IF_ERROR(Receive(call, ending.exchanges, [&](const Exchange& exchange) {
          return DestinationOf(chunk, ending, exchange);
        }));
        Work(*plan.reducer, chunk, ending);
      }
      if (stage < stages && !chunk.plan.stages[stage].empty())
        RETURN_IF_ERROR(Send(call, chunk, chunk.plan.stages[stage]));
    }
  }
  if (!loans_.lenders().empty() || !loans_.borrowers().empty()) RETURN_IF_ERROR(ReturnLoans(call));
  return waiter_.Flush();
}

const std::byte* Engine::From(const Chunk& chunk, const Place& place) const {
  if (place.space == Place::kFrame) {
    const Arrival& arrival = arrivals_[place.index];
    if (arrival.first_borrowed < 0) return arrival.bytes + place.offset;
    // Nothing is read across the end of a piece.
    size_t offset = place.offset;
    const Bytes* piece = &borrowed_[arrival.first_borrowed];
    while (offset >= piece->size()) offset -= piece++->size();
    return piece->data() + offset;
  }
  if (place.space != Place::kInput) return To(chunk, place);
  return static_cast<const std::byte*>(chunk.buffers.inputs[place.index]) + chunk.offset +
         place.offset;
}

std::byte* Engine::To(const Chunk& chunk, const Place& place) {
  if (place.space == Place::kScratch) return chunk.scratch + place.offset;
  return static_cast<std::byte*>(chunk.buffers.output) + chunk.offset + place.offset;
}

SAMESUM_NO_FRAME absl::Status Engine::Send(const Call& call, const Chunk& chunk,
                                           const Stage& stage) {
  for (const Exchange& exchange : stage.exchanges) {
    pieces_.clear();
    for (const Exchange::Piece& piece : exchange.pieces)
      pieces_.emplace_back(From(chunk, piece.from), piece.bytes);
    const bool may_lend = exchange.lending == Lending::kAlways ||
                          (exchange.lending == Lending::kUnlessInPlace && !chunk.in_place);
    const Bytes loans = may_lend ? loans_.Lend(exchange.peer, pieces_) : Bytes();
    RETURN_IF_ERROR(loans.empty() ? Post(call, exchange.peer, exchange.sent_bytes, pieces_)
                                  : Post(With(call, Payload::kLoans), exchange.peer,
                                         std::ssize(loans), {&loans, 1}));
    // One thread at a time writes, and a locked addition would wait for the message's stores.
    sent_bytes_.store(sent_bytes() + kHeaderBytes + exchange.sent_bytes, std::memory_order_relaxed);
  }
  return absl::OkStatus();
}

SAMESUM_NO_FRAME absl::Status Engine::Post(const Call& header, int peer, int64_t bytes,
                                           std::span<const Bytes> pieces) {
  Link& link = *mesh_.links[peer];
  bool sent = link.TrySend(&header, pieces, bytes);
  if (sent) return absl::OkStatus();
  return waiter_.Wait([&](std::vector<int>& late) {
    sent = sent || link.TrySend(&header, pieces, bytes);
    if (!sent) late.push_back(peer);
  });
}

// That spares a copy, or for a sum one array's room in the cache.
std::byte* Engine::DestinationOf(const Chunk& chunk, const Stage& stage,
                                 const Exchange& exchange) const {
  constexpr int64_t kLeastBytes = 16 << 10;
  if (!mesh_.network || exchange.received_bytes < kLeastBytes || !exchange.destination)
    return nullptr;
  // What lies there may be a term of the sum, or a loan that a peer on this host has yet to read.
  if (chunk.in_place && (!stage.folds.empty() || !loans_.borrowers().empty())) return nullptr;
  return To(chunk, *exchange.destination);
}

SAMESUM_NO_FRAME absl::Status Engine::Receive(
    const Call& call, std::span<const Exchange> exchanges,
    absl::FunctionRef<std::byte*(const Exchange&)> destination_of) {
  if (exchanges.empty()) return absl::OkStatus();
  arrivals_.clear();
  for (const Exchange& exchange : exchanges) {
    std::byte* const place = destination_of(exchange);
    arrivals_.push_back({.offered = place});
    if (place != nullptr)
      mesh_.links[exchange.peer]->Offer({place, static_cast<size_t>(exchange.received_bytes)});
  }
  borrowed_.clear();
  absl::Status accepted;
  // Each is checked as it comes: if one peer made another call, some others may never send.
  const absl::Status waited = waiter_.Wait([&](std::vector<int>& late) {
    for (size_t i = 0; i < arrivals_.size() && accepted.ok(); ++i) {
      if (arrivals_[i].bytes != nullptr) continue;
      const Bytes message = mesh_.links[exchanges[i].peer]->TryPeek();
      if (message.empty()) {
        late.push_back(exchanges[i].peer);
      } else if (!(accepted = Accept(call, exchanges[i], message, arrivals_[i])).ok()) {
        late.clear();
      }
    }
  });
  if (waited.ok() && accepted.ok()) return absl::OkStatus();
  for (const Exchange& exchange : exchanges) mesh_.links[exchange.peer]->Offer({});
  return waited.ok() ? waiter_.Fail(accepted) : waited;
}

absl::Status Engine::Accept(const Call& call, const Exchange& exchange, Bytes message,
                            Arrival& arrival) {
  const Call theirs = Announced(message);
  arrival.bytes = message.data() + kHeaderBytes;
  if (theirs == call && std::ssize(message) == kHeaderBytes + exchange.received_bytes)
    return absl::OkStatus();
  if (theirs == call && std::ssize(message) == kHeaderBytes && arrival.offered != nullptr) {
    arrival.bytes = arrival.offered;
    return absl::OkStatus();
  }
  if (theirs != With(call, Payload::kLoans)) return Disagreement(call, exchange.peer, message);
  arrival.first_borrowed = static_cast<int>(borrowed_.size());
  return loans_.Borrow(exchange.peer, message.subspan(kHeaderBytes), borrowed_);
}

absl::Status Engine::ReturnLoans(const Call& call) {
  const Call header = With(call, Payload::kLoansReturned);
  // A lender that has failed waits no more, and may have changed its buffer while it was read.
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  for (const int peer : loans_.lenders()) {
    RETURN_IF_ERROR(waiter_.CheckHasNotFailed(peer));
    RETURN_IF_ERROR(Post(header, peer, 0, {}));
  }
  returns_.clear();
  for (const int peer : loans_.borrowers()) returns_.push_back({peer});
  RETURN_IF_ERROR(Receive(header, returns_, [](const Exchange&) { return nullptr; }));
  for (const int peer : loans_.borrowers()) mesh_.links[peer]->Release();
  loans_.EndCall();
  return absl::OkStatus();
}

void Engine::Work(const Reducer& reducer, const Chunk& chunk, const Stage& stage) {
  for (const Copy& copy : stage.copies) {
    const std::byte* const from = From(chunk, copy.from);
    std::byte* const to = To(chunk, copy.to);
    if (from != to) std::memcpy(to, from, copy.bytes);
  }
  for (const Fold& fold : stage.folds) {
    terms_ = fold.terms;
    for (size_t i = 0; i < terms_.size(); ++i) terms_[i].data = From(chunk, fold.places[i]);
    reducer.Fold(terms_, fold.count, fold.leaves, To(chunk, fold.to));
  }
  for (const Exchange& exchange : stage.exchanges) mesh_.links[exchange.peer]->Release();
}

absl::Status Engine::Disagreement(const Call& call, int peer, Bytes message) const {
  const Call theirs = Announced(message);
  std::pair<int, std::string> sides[] = {{mesh_.rank, call.Text()}, {peer, theirs.Text()}};
  std::ranges::sort(sides);
  return absl::FailedPreconditionError(
      absl::StrFormat("the ranks disagree: rank %d called %s, but rank %d called %s",
                      sides[0].first, sides[0].second, sides[1].first, sides[1].second));
}

}  // namespace samesum::collective
