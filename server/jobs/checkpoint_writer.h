#ifndef SAMESUM_SERVER_JOBS_CHECKPOINT_WRITER_H_
#define SAMESUM_SERVER_JOBS_CHECKPOINT_WRITER_H_

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/queue.h"
#include "server/jobs/cluster_state.h"
#include "server/membership/process_group.h"

namespace samesum {

// Holds the checkpoints that workers have saved to the ledger, and writes them or their manifests,
// on a thread of its own. Call all but the destructor with the cluster's mutex held.
class CheckpointWriter {
 public:
  // Called with that mutex too.
  using Fail = std::function<void(Job&, const absl::Status&)>;

  // `cluster` must outlive the writer.
  CheckpointWriter(ClusterState& cluster, Fail fail);
  ~CheckpointWriter();

  void Write(std::shared_ptr<Job> job, int64_t step, Tensors tensors);
  // The same once each of the `group` has written or sent its shard of that `task`.
  void WriteWhenSharded(std::shared_ptr<Job> job, int64_t step, uint64_t task,
                        ProcessGroup::Connections group, std::shared_ptr<NewFile> marker);

  // Starts on those whose shards have all come, and gives up on those that have lost one. Returns
  // whether it did either. Shards of tasks from `oldest_task` on may yet be asked for.
  bool Advance(uint64_t oldest_task);
  bool WaitsFor(const WorkerConnection& connection) const;

 private:
  struct Saved {
    std::shared_ptr<Job> job;
    int64_t step = 0;
    bool sharded = false;
    std::vector<Tensors> by_rank;
  };
  struct Awaited {
    std::shared_ptr<Job> job;
    int64_t step = 0;
    uint64_t task = 0;
    ProcessGroup::Connections group;
    std::shared_ptr<NewFile> marker;
    Clock::time_point deadline;
  };

  // Returns whether it is no longer awaited.
  bool Collect(const Awaited& awaited);
  void Run();
  // Returns the SHA-256 of the weights. `sound` says why, if the workers were at fault.
  absl::StatusOr<std::string> Store(const Saved& saved, absl::Status& sound);

  ClusterState& cluster_;
  const Fail fail_;
  std::vector<Awaited> awaited_;
  Queue<Saved> saved_;
  std::thread thread_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_CHECKPOINT_WRITER_H_
