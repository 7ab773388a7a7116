#ifndef SAMESUM_WORKER_STATE_BROADCAST_H_
#define SAMESUM_WORKER_STATE_BROADCAST_H_

#include "formats/tensor.h"
#include "model/train/peers.h"

namespace samesum {

// Gives all peers the `state` of rank `source`. The others pass an empty one, and get theirs back
// filled.
absl::StatusOr<Tensors> BroadcastState(Tensors state, int source, Peers& peers);

}  // namespace samesum

#endif  // SAMESUM_WORKER_STATE_BROADCAST_H_
