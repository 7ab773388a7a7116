#include "collective/engine.h"

#include <cstring>

#include "kernels/float_mode.h"

namespace samesum::collective {

namespace {

static_assert(sizeof(Call) == kHeaderBytes);

Call Announced(std::span<const std::byte> message) {
  Call call;
  if (message.size() >= sizeof call) std::memcpy(&call, message.data(), sizeof call);
  return call;
}

}  // namespace

// In each tick, every chunk under way finishes one stage and sends for the next. So a message has a
// whole tick to arrive. And a send only ever waits for its peer to read what is two ticks old,
// which that peer can do without this rank's help: there is no deadlock.
absl::Status Engine::Run(const Call& call, const Plan& plan, const Buffers& buffers) {
  RETURN_IF_ERROR(waiter_.StartCall());
  std::optional<FloatMode> mode;  // Slow to read, so that is done while the first message travels.
  const int64_t stages = std::ssize(plan.last.stages);
  const int64_t under_way = std::min(plan.chunks, stages + 1);
  const int64_t scratch_bytes = std::max(plan.full.scratch_bytes, plan.last.scratch_bytes);
  if (std::ssize(scratch_) < under_way * scratch_bytes) scratch_.resize(under_way * scratch_bytes);

  for (int64_t tick = 0; tick < plan.chunks + stages; ++tick) {
    for (int64_t index = std::min(tick, plan.chunks - 1); index >= 0 && tick - index <= stages;
         --index) {
      const Chunk chunk{plan.OfChunk(index), buffers, index * plan.chunk_bytes,
                        scratch_.data() + (index == 0 ? 0 : index % under_way * scratch_bytes)};
      const int64_t stage = tick - index;
      if (stage > 0 && !chunk.plan.stages[stage - 1].empty()) {
        if (!mode) mode.emplace();
        RETURN_IF_ERROR(Receive(call, chunk.plan.stages[stage - 1]));
        Work(*plan.reducer, chunk, chunk.plan.stages[stage - 1]);
      }
      if (stage < stages && !chunk.plan.stages[stage].empty())
        RETURN_IF_ERROR(Send(call, chunk, chunk.plan.stages[stage]));
    }
  }
  return waiter_.Flush();
}

const std::byte* Engine::From(const Chunk& chunk, const Place& place) const {
  if (place.space == Place::kFrame) return messages_[place.index] + place.offset;
  if (place.space != Place::kInput) return To(chunk, place);
  return static_cast<const std::byte*>(chunk.buffers.inputs[place.index]) + chunk.offset +
         place.offset;
}

std::byte* Engine::To(const Chunk& chunk, const Place& place) {
  if (place.space == Place::kScratch) return chunk.scratch + place.offset;
  return static_cast<std::byte*>(chunk.buffers.output) + chunk.offset + place.offset;
}

absl::Status Engine::Send(const Call& call, const Chunk& chunk, const Stage& stage) {
  for (const Exchange& exchange : stage.exchanges) {
    Link& link = *mesh_.links[exchange.peer];
    std::byte* message = link.TryReserve(kHeaderBytes + exchange.sent_bytes);
    if (message == nullptr) {
      RETURN_IF_ERROR(waiter_.Wait([&](std::vector<int>& late) {
        message = link.TryReserve(kHeaderBytes + exchange.sent_bytes);
        if (message == nullptr) late.push_back(exchange.peer);
      }));
    }
    std::memcpy(message, &call, kHeaderBytes);
    message += kHeaderBytes;
    for (const Exchange::Piece& piece : exchange.pieces) {
      link.Fill(message, From(chunk, piece.from), piece.bytes);
      message += piece.bytes;
    }
    link.Commit();
    // One thread at a time writes, and a locked addition would wait for the message's stores.
    sent_bytes_.store(sent_bytes() + kHeaderBytes + exchange.sent_bytes, std::memory_order_relaxed);
  }
  return absl::OkStatus();
}

absl::Status Engine::Receive(const Call& call, const Stage& stage) {
  if (stage.exchanges.empty()) return absl::OkStatus();
  messages_.assign(stage.exchanges.size(), nullptr);
  absl::Status agreed;
  // Each is checked as it comes: if one peer made another call, some others may never send.
  RETURN_IF_ERROR(waiter_.Wait([&](std::vector<int>& late) {
    for (size_t i = 0; i < messages_.size() && agreed.ok(); ++i) {
      if (messages_[i] != nullptr) continue;
      const Exchange& exchange = stage.exchanges[i];
      const std::span<const std::byte> message = mesh_.links[exchange.peer]->TryPeek();
      if (message.empty()) {
        late.push_back(exchange.peer);
      } else if (std::ssize(message) == kHeaderBytes + exchange.received_bytes &&
                 Announced(message) == call) {
        messages_[i] = message.data() + kHeaderBytes;
      } else {
        agreed = Disagreement(call, exchange.peer, message);
        late.clear();
      }
    }
  }));
  return agreed.ok() ? agreed : waiter_.Fail(agreed);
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

absl::Status Engine::Disagreement(const Call& call, int peer,
                                  std::span<const std::byte> message) const {
  const Call theirs = Announced(message);
  std::pair<int, std::string> sides[] = {{mesh_.rank, call.Text()}, {peer, theirs.Text()}};
  std::ranges::sort(sides);
  return absl::FailedPreconditionError(
      absl::StrFormat("the ranks disagree: rank %d called %s, but rank %d called %s",
                      sides[0].first, sides[0].second, sides[1].first, sides[1].second));
}

}  // namespace samesum::collective
