#include "collective/arguments.h"

#include "base/status.h"
#include "kernels/reducer.h"

namespace samesum::collective {
namespace {

// More than any address space holds, and far from overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 57;

}  // namespace

absl::Status CheckCall(const Call& call, int ranks) {
  if (SizeOf(call.type) == 0) return Invalid("there is no %s", NameOf(call.type));
  if (Reduces(call.kind)) RETURN_IF_ERROR(Reducer::Find(call.type, call.op).status());
  if (call.root < 0 || call.root >= ranks) {
    return Invalid("the root must be from 0 to %d, not %d", ranks - 1, call.root);
  }
  const int64_t blocks = SendsBlocks(call.kind) || ReceivesBlocks(call.kind) ? ranks : 1;
  int64_t bytes = 0;
  if (call.count < 0 || __builtin_mul_overflow(call.count, blocks * SizeOf(call.type), &bytes) ||
      bytes > kMaxBytes) {
    return Invalid("no buffer can have a count of %d", call.count);
  }
  return absl::OkStatus();
}

Extents ExtentsOf(const Call& call, int rank, int ranks, int64_t leaves) {
  const int64_t block = call.count * SizeOf(call.type);
  const bool sends = !OnlyRootSends(call.kind) || rank == call.root;
  const bool receives = !OnlyRootReceives(call.kind) || rank == call.root;
  return {sends ? block * (SendsBlocks(call.kind) ? ranks : 1) * leaves : 0,
          receives ? block * (ReceivesBlocks(call.kind) ? ranks : 1) : 0};
}

int64_t GapInPlace(const Call& call, int rank) {
  const int64_t block = call.count * SizeOf(call.type);
  return rank * block * ((SendsBlocks(call.kind) ? 1 : 0) - (ReceivesBlocks(call.kind) ? 1 : 0));
}

Fault CheckBuffers(const Call& call, int rank, int ranks, const void* send, int64_t leaves,
                   const void* receive) {
  const int64_t block = call.count * SizeOf(call.type);
  int64_t all = 0;
  if (leaves < 0 || leaves > kMaxLeaves ||
      __builtin_mul_overflow(SendsBlocks(call.kind) ? block * ranks : block, leaves, &all)) {
    return Fault::kLeaves;
  }
  const auto [sent, received] = ExtentsOf(call, rank, ranks, leaves);
  if ((sent > 0 && send == nullptr) || (received > 0 && receive == nullptr))
    return Fault::kNullBuffer;

  const auto gap = static_cast<int64_t>(reinterpret_cast<uintptr_t>(receive) -
                                        reinterpret_cast<uintptr_t>(send));
  const bool apart = sent == 0 || received == 0 || gap >= sent || gap <= -received;
  return apart || gap == GapInPlace(call, rank) ? Fault::kNone : Fault::kOverlap;
}

}  // namespace samesum::collective
