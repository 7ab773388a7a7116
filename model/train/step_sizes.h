#ifndef SAMESUM_MODEL_TRAIN_STEP_SIZES_H_
#define SAMESUM_MODEL_TRAIN_STEP_SIZES_H_

#include <cstdint>

#include "model/graph/program.h"
#include "model/train/layout.h"
#include "model/train/shard_layout.h"
#include "model/train/sharding.h"

namespace samesum {

// How much of a step a replica takes at once, and the memory that this needs.
struct StepSizes {
  // For a replica with `threads` that has all grains. See ReplicaOptions for `large_state_bytes`.
  StepSizes(const Layout& layout, const Program& program, int threads, int64_t audit_window,
            int64_t large_state_bytes, int64_t most_pass_grains = INT64_MAX);

  // For one of a group that shares the grains evenly. `audit_window` is a ShardAudit's.
  StepSizes(const Layout& layout, const Program& program, int threads, const Shard& shard,
            const ShardLayout& shards, int64_t audit_window, int64_t large_state_bytes,
            int64_t most_pass_grains);

  // What grows with the weights alone: they, the optimizer's state, copies of those, and one sum of
  // the gradients.
  static double StateBytes(const Layout& layout, const Graph& graph, const Device& device,
                           int64_t large_state_bytes);

  int64_t pass_grains = 1;  // A power of two, except in a shard.
  int64_t pass_rows = 1;
  // For so many passes a thread can stand in for others.
  int spare_sums = 0;
  // Whether partial sums are small enough to be copied as evidence.
  bool copies_evidence = true;
  // The most of the device's memory that a step takes.
  double memory_bytes = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_STEP_SIZES_H_
