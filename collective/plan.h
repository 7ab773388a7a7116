// One rank's part in a call, as data: what to send, to copy and to add. It holds no address.

#ifndef SAMESUM_COLLECTIVE_PLAN_H_
#define SAMESUM_COLLECTIVE_PLAN_H_

#include <optional>
#include <vector>

#include "kernels/reducer.h"

namespace samesum::collective {

// Where some bytes lie. In the caller's buffers the offset is that of the first chunk.
struct Place {
  enum Space : uint8_t { kInput, kOutput, kScratch, kFrame };

  Place operator+(int64_t bytes) const { return {space, index, offset + bytes}; }

  Space space = kScratch;
  int index = 0;  // Which of the inputs, or which of the stage's exchanges.
  int64_t offset = 0;
};

// When a message may lend its bytes, if they are shared with its peer. See Loans.
enum class Lending : uint8_t {
  kNever,
  kUnlessInPlace,  // Such a call writes to them before it hears from the peer again.
  kAlways,
};

// One message each way. Either may be empty.
struct Exchange {
  struct Piece {
    Place from;
    int64_t bytes = 0;
  };

  int peer = 0;
  std::vector<Piece> pieces;
  int64_t sent_bytes = 0;
  Lending lending = Lending::kNever;
  int64_t received_bytes = 0;
  // Where all that is received ends up, as a copy or as one term of a sum, if that is one place.
  std::optional<Place> destination;
};

struct Copy {
  Place from;
  Place to;
  int64_t bytes = 0;
};

// See Reducer::Fold.
struct Fold {
  std::vector<Place> places;  // Of the terms, whose own `data` is null.
  std::vector<Term> terms;
  int64_t count = 0;
  int64_t leaves = 0;
  Place to;
};

// Send, receive, and then work on what came.
struct Stage {
  bool empty() const { return exchanges.empty() && copies.empty() && folds.empty(); }
  std::vector<Exchange> exchanges;
  std::vector<Copy> copies;
  std::vector<Fold> folds;
};

// For one chunk. A stage has the same number on every rank.
struct ChunkPlan {
  std::vector<Stage> stages;
  int64_t scratch_bytes = 0;
};

// Buffers are cut into chunks, which follow each other through the stages. That bounds the memory,
// keeps the work in the cache, and lets one chunk travel while the next is added.
struct Plan {
  const ChunkPlan& OfChunk(int64_t chunk) const { return chunk + 1 == chunks ? last : full; }

  const Reducer* reducer = nullptr;
  int64_t chunks = 1;
  int64_t chunk_bytes = 0;   // From one chunk to the next, in the caller's buffers.
  int64_t gap_in_place = 0;  // See GapInPlace.
  ChunkPlan full;
  ChunkPlan last;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_PLAN_H_
