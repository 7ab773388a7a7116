#ifndef SAMESUM_MODEL_TRAIN_SHARDING_H_
#define SAMESUM_MODEL_TRAIN_SHARDING_H_

#include <cstdint>
#include <span>

#include "model/graph/graph.h"

namespace samesum {

// A process's part in a sharded job. See ShardLayout.
struct Shard {
  bool keeps_all_weights() const { return kind == v1::Sharding::state; }

  v1::Sharding::Kind kind = v1::Sharding::state;
  int rank = 0;
  int ranks = 2;
};

// What each of so many processes holds for the weights, the gradients and the optimizer's state. A
// step's activations come on top.
double BytesForEach(const Graph& graph, v1::Sharding::Kind kind, int ranks);

// Never `automatic`. `memory` is what each process may take.
v1::Sharding::Kind ChooseSharding(const Graph& graph, v1::Sharding::Kind wish,
                                  std::span<const int64_t> memory);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARDING_H_
