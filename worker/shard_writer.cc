#include "worker/shard_writer.h"

#include <chrono>
#include <utility>

#include "base/out_of_memory.h"

namespace samesum {

void ShardWriter::Start(const v1::Task& task, const Shard& shard, Checkpoint pieces, Send send) {
  std::erase_if(writing_, [](const std::future<void>& one) {
    return one.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  });
  auto write = [id = task.id(), save = task.save(), shard, pieces = std::move(pieces),
                send = std::move(send)]() mutable {
    // The state is only lent, and the next update waits until it is dropped.
    const Checkpoint own = std::move(pieces);
    std::error_code ignored;
    const bool written =
        exists(Path(save.marker()), ignored) &&
        CatchOutOfMemory("the worker", [&] {
          return WriteCheckpoint(ShardPath(save.manifest(), shard.rank, shard.ranks), own);
        }).ok();
    v1::Report report;
    report.set_shard_of_task(id);
    send(std::move(report), written ? Tensors() : own.tensors);
  };
  writing_.push_back(std::async(std::launch::async, std::move(write)));
}

}  // namespace samesum
