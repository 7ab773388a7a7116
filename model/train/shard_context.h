#ifndef SAMESUM_MODEL_TRAIN_SHARD_CONTEXT_H_
#define SAMESUM_MODEL_TRAIN_SHARD_CONTEXT_H_

#include "model/train/parameters.h"
#include "model/train/peer_queue.h"
#include "model/train/peers.h"
#include "model/train/shard_layout.h"
#include "model/train/sharding.h"
#include "model/train/step_context.h"

namespace samesum {

// What all parts of a ShardedGradients work from.
struct ShardContext : StepContext {
  // Cuts `n` items among the threads.
  void InShares(int64_t n, absl::FunctionRef<void(Range)> work) const {
    whole_team().Run([&](Share share) { work(share.Of(n)); });
  }

  const Shard shard;
  const ShardLayout& shards;
  const Parameters& parameters;
  PeerQueue& queue;
  Peers* peers = nullptr;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARD_CONTEXT_H_
