#ifndef SAMESUM_COLLECTIVE_ENGINE_H_
#define SAMESUM_COLLECTIVE_ENGINE_H_

#include <atomic>

#include "collective/call.h"
#include "collective/loans.h"
#include "collective/plan.h"
#include "collective/waiter.h"

namespace samesum::collective {

struct Buffers {
  std::span<const void* const> inputs;
  void* output = nullptr;
};

// Carries out plans. Not thread-safe.
class Engine {
 public:
  // The arguments must outlive the engine.
  Engine(const Mesh& mesh, Waiter& waiter) : mesh_(mesh), waiter_(waiter) {}

  // Every message announces `call`, and one that announces another breaks the group.
  absl::Status Run(const Call& call, const Plan& plan, const Buffers& buffers);

  // Any thread may ask.
  int64_t sent_bytes() const { return sent_bytes_.load(std::memory_order_relaxed); }

 private:
  // One chunk of a run.
  struct Chunk {
    const ChunkPlan& plan;
    const Buffers& buffers;
    bool in_place;
    int64_t offset;
    std::byte* scratch;
  };

  // The payload of a message that has come: its own bytes, or those of some of `borrowed_`.
  struct Arrival {
    const std::byte* bytes = nullptr;
    int first_borrowed = -1;
    const std::byte* offered = nullptr;  // See Link::Offer.
  };

  const std::byte* From(const Chunk& chunk, const Place& place) const;
  static std::byte* To(const Chunk& chunk, const Place& place);
  absl::Status Send(const Call& call, const Chunk& chunk, const Stage& stage);
  absl::Status Post(const Call& header, int peer, int64_t bytes, std::span<const Bytes> pieces);
  std::byte* DestinationOf(const Chunk& chunk, const Stage& stage, const Exchange& exchange) const;
  // Into `arrivals_`. `destination_of` gives null, or where an exchange's payload may be put.
  absl::Status Receive(const Call& call, std::span<const Exchange> exchanges,
                       absl::FunctionRef<std::byte*(const Exchange&)> destination_of);
  absl::Status Accept(const Call& call, const Exchange& exchange, Bytes message, Arrival& arrival);
  absl::Status ReturnLoans(const Call& call);
  void Work(const Reducer& reducer, const Chunk& chunk, const Stage& stage);
  absl::Status Disagreement(const Call& call, int peer, Bytes message) const;

  const Mesh& mesh_;
  Waiter& waiter_;
  std::vector<std::byte> scratch_;
  Loans loans_{mesh_};
  std::vector<Bytes> pieces_;
  std::vector<Arrival> arrivals_;  // Of the stage at hand.
  std::vector<Bytes> borrowed_;
  std::vector<Exchange> returns_;
  std::vector<Term> terms_;
  std::atomic<int64_t> sent_bytes_ = 0;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_ENGINE_H_
