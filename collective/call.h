#ifndef SAMESUM_COLLECTIVE_CALL_H_
#define SAMESUM_COLLECTIVE_CALL_H_

#include <compare>
#include <cstdint>
#include <string>

#include "samesum/types.h"

namespace samesum::collective {

enum class Kind : uint8_t {
  kBarrier,
  kAllReduce,
  kReduce,
  kReduceScatter,
  kAllGather,
  kBroadcast,
  kAllToAll,
  kSplit,
  kGather,
  kScatter,
};

// What each rank brings to a reduction.
enum class Input : uint8_t {
  kOneLeaf,
  kLeaves,    // A run of them.
  kSubtrees,  // The sums of the subtrees of such a run.
};

// Why a rank cannot do its part. The others learn of it from the call that it announces.
enum class Fault : uint8_t { kNone, kNullBuffer, kOverlap, kLeaves, kNoGpu, kNotOnGpu, kCapturing };

// What follows the header of a message. See Loans.
enum class Payload : uint16_t { kBytes, kLoans, kLoansReturned };

// All that ranks must agree on in one call. Every message carries it, as these very bytes.
struct Call {
  // Such as "all-reduce (sum) of 6 float32".
  std::string Text() const;
  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison.
  friend auto operator<=>(const Call&, const Call&) = default;

  Kind kind = Kind::kBarrier;
  DataType type = DataType::kUint8;
  Op op = Op::kSum;
  Input input = Input::kOneLeaf;
  int32_t root = 0;
  int64_t count = 0;
  // Once the ranks' runs are known: a digest of where they are cut, and the number of leaves.
  uint64_t runs = 0;
  int32_t leaves = 0;
  Fault fault = Fault::kNone;
  uint8_t over_nccl = 0;
  Payload payload = Payload::kBytes;  // Of one message, so ranks may differ in this alone.
};
static_assert(sizeof(Call) == 32);

std::string FaultText(Fault fault);

constexpr bool Reduces(Kind kind) {
  return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
}
// Whether that buffer has a block of `count` elements for each rank.
constexpr bool SendsBlocks(Kind kind) {
  return kind == Kind::kReduceScatter || kind == Kind::kAllToAll || kind == Kind::kScatter;
}
constexpr bool ReceivesBlocks(Kind kind) {
  return kind == Kind::kAllGather || kind == Kind::kAllToAll || kind == Kind::kGather;
}
constexpr bool OnlyRootSends(Kind kind) {
  return kind == Kind::kBroadcast || kind == Kind::kScatter;
}
constexpr bool OnlyRootReceives(Kind kind) {
  return kind == Kind::kReduce || kind == Kind::kGather;
}
// Whether each block goes straight to the one rank that wants it.
constexpr bool GoesStraight(Kind kind) {
  return kind == Kind::kAllToAll || kind == Kind::kGather || kind == Kind::kScatter;
}

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_CALL_H_
