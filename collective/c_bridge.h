// Between the arguments and results of samesum.h and those of communicator.h.

#ifndef SAMESUM_COLLECTIVE_C_BRIDGE_H_
#define SAMESUM_COLLECTIVE_C_BRIDGE_H_

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "samesum/communicator.h"
#include "samesum/samesum.h"

namespace samesum::collective {

static_assert(static_cast<int>(DataType::kFloat4E2M1Pair) == samesumFloat4e2m1Pair);
static_assert(static_cast<int>(Op::kXor) == samesumXor);
static_assert(Communicator::kAnyRank == SAMESUM_ANY_RANK);

inline thread_local std::string last_error;

// No exception may reach C.
template <typename Work>
samesumResult_t ResultOf(Work work) try {
  const absl::Status status = work();
  if (status.ok()) return samesumSuccess;
  last_error = MessageOf(status);
  if (absl::IsInvalidArgument(status)) return samesumInvalidArgument;
  if (absl::IsFailedPrecondition(status)) return samesumMismatch;
  if (absl::IsUnavailable(status)) return samesumPeerLost;
  if (absl::IsDeadlineExceeded(status)) return samesumTimeout;
  return absl::IsCancelled(status) ? samesumAborted : samesumSystemError;
} catch (const std::exception& error) {
  last_error = error.what();
  return samesumSystemError;
}

inline Communicator* Unwrap(samesumComm_t comm) { return reinterpret_cast<Communicator*>(comm); }
inline samesumComm_t Wrap(std::unique_ptr<Communicator> communicator) {
  return reinterpret_cast<samesumComm_t>(communicator.release());
}

template <typename Work>
samesumResult_t On(samesumComm_t comm, Work work) {
  return ResultOf(
      [&] { return comm != nullptr ? work(*Unwrap(comm)) : Invalid("the communicator is null"); });
}

template <typename T>
absl::Status Put(T* place, T value) {
  if (place == nullptr) return Invalid("the pointer for the result is null");
  *place = value;
  return absl::OkStatus();
}

// A number that is too large stays so, and is refused with the other arguments.
inline int64_t Count(size_t count) {
  return static_cast<int64_t>(std::min<size_t>(count, INT64_MAX));
}
inline std::vector<int64_t> Counts(const size_t* counts, int ranks) {
  std::vector<int64_t> result(ranks, -1);
  if (counts != nullptr) std::transform(counts, counts + ranks, result.begin(), Count);
  return result;
}
inline DataType Type(samesumDataType_t type) {
  return static_cast<DataType>(std::min<unsigned>(type, 255));
}
inline Op Operation(samesumRedOp_t op) { return static_cast<Op>(std::min<unsigned>(op, 255)); }

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_C_BRIDGE_H_
