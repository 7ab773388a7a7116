// What is wrong with a call's arguments.

#ifndef SAMESUM_COLLECTIVE_ARGUMENTS_H_
#define SAMESUM_COLLECTIVE_ARGUMENTS_H_

#include <absl/status/status.h>

#include "collective/call.h"

namespace samesum::collective {

// Of those that all ranks share, and so all refuse.
absl::Status CheckCall(const Call& call, int ranks);

// The bytes of a rank's buffers that a call uses.
struct Extents {
  int64_t sent = 0;
  int64_t received = 0;
};

// For arguments that have passed both checks.
Extents ExtentsOf(const Call& call, int rank, int ranks, int64_t leaves);

// How many bytes after `send` a call in place has its `receive`. They may overlap in no other way.
int64_t GapInPlace(const Call& call, int rank);

// Of this rank's own. `call` has passed CheckCall, and `send` holds `leaves` leaves.
Fault CheckBuffers(const Call& call, int rank, int ranks, const void* send, int64_t leaves,
                   const void* receive);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_ARGUMENTS_H_
