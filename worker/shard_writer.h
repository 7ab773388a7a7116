#ifndef SAMESUM_WORKER_SHARD_WRITER_H_
#define SAMESUM_WORKER_SHARD_WRITER_H_

#include <functional>
#include <future>
#include <vector>

#include "formats/runs/checkpoint.h"
#include "model/train/sharding.h"
#include "samesum/v1/workers.pb.h"

namespace samesum {

// Takes a process's shards of checkpoints to the coordinator, beside the steps. It writes them into
// the run folder itself if it can, and otherwise sends them. Not thread-safe.
class ShardWriter {
 public:
  // Any thread may call it, until Finish.
  using Send = std::function<bool(v1::Report, const Tensors&)>;

  void Start(const v1::Task& task, const Shard& shard, Checkpoint pieces, Send send);
  void Finish() { writing_.clear(); }

 private:
  std::vector<std::future<void>> writing_;  // Each waits when it is dropped.
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_SHARD_WRITER_H_
