#ifndef SAMESUM_MODEL_TRAIN_SHARD_TRAFFIC_H_
#define SAMESUM_MODEL_TRAIN_SHARD_TRAFFIC_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/graph/pass.h"
#include "model/train/lifetimes.h"
#include "model/train/shard_layout.h"

namespace samesum {

// When each unit's weights are gathered for a pass, and where they lie. Times count the pass's
// reads of parameters.
struct GatherPlan {
  GatherPlan(const Graph& graph, const ShardLayout& layout, std::span<const Pass::Event> events);

  // In their order. Each starts when the one before it is first read.
  struct Gather {
    int unit = 0;
    int64_t first_read = 0;
  };
  std::vector<Gather> gathers;
  std::vector<Lifetime> rooms;  // By gather.
  std::vector<int> readers;     // Nodes, by time.
  int64_t size = 0;
};

// Where the gradients of a pass are written, and when each unit's are sent. Times count the nodes
// that have gradients, from the last.
struct ScatterPlan {
  ScatterPlan(const Graph& graph, const ShardLayout& layout, std::span<const Pass::Event> events);

  // In their order. Each travels while the next is computed.
  struct Scatter {
    int unit = 0;
    int gradient = 0;  // Among the unit's.
    int last_writer = 0;
  };
  std::vector<Scatter> scatters;
  std::vector<Lifetime> rooms;  // By scatter.
  // By node, for each of its parameters. Negative for a frozen one.
  std::vector<std::vector<int64_t>> offsets;
  int64_t size = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SHARD_TRAFFIC_H_
