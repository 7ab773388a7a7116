#ifndef SAMESUM_WORKER_EXECUTOR_H_
#define SAMESUM_WORKER_EXECUTOR_H_

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/log.h"
#include "base/stopwatch.h"
#include "model/train/replica.h"
#include "samesum/v1/workers.pb.h"
#include "worker/data_files.h"
#include "worker/generations.h"
#include "worker/group_peers.h"
#include "worker/shard_writer.h"
#include "worker/submitted_batches.h"

namespace samesum {

// Adds nothing for a processor, or for a GPU that has failed.
void AddGpuMemory(const Device& device, v1::Report& report);

// Does the coordinator's tasks on this process's replicas. Not thread-safe.
class Executor {
 public:
  using Tasks = SubmittedBatches::Tasks;
  // Returns false once nobody listens.
  using Send = absl::FunctionRef<bool(v1::Report, const Tensors&)>;

  // The references must outlive the executor. `group` holds what is the same for every group,
  // and `replicas` for every job.
  Executor(const Device& device, Team& team, DataFiles& files, GroupOptions group, Log log,
           ReplicaOptions replicas)
      : device_(device),
        team_(team),
        files_(files),
        group_(std::move(group)),
        log_(std::move(log)),
        replicas_(std::move(replicas)) {}

  // Ends the waits of all tasks before that one, now and later. Thread-safe.
  void Supersede(uint64_t task_id) { oldest_wanted_ = task_id; }

  // Ends with a report that is `done`, and that holds the error if there was one.
  // `arrivals` has the tasks that follow, as far as they have come.
  void Execute(const v1::Task& task, const Tensors& tensors, Send send, Tasks& arrivals);
  // Until this, `send` may still be called, from another thread.
  void FinishSending() { shard_writer_.Finish(); }

 private:
  struct LoadedJob {
    std::unique_ptr<Replica> replica;
    std::unique_ptr<Generations> generations;  // On that replica.
    DataFiles::InUse files;
    Stopwatch since_norm;
    double norm_pause = 0;  // In seconds.
    std::optional<Sampler> sampler;
    SubmittedBatches submitted;

    double memory_bytes() const;

    // After a non-finite step, for the sake of tasks that were already on their way.
    bool halted = false;
  };

  absl::StatusOr<Tensors> Dispatch(const v1::Task& task, const Tensors& tensors, Send send,
                                   Tasks& arrivals, v1::Report& report);
  absl::Status Form(const v1::Task& task);
  absl::StatusOr<Tensors> Reduce(const v1::Task::Reduce& task, const Tensors& tensors);
  absl::Status OpenTrainingData(const Graph& graph, LoadedJob& job);
  absl::StatusOr<Tensors> StateFromSource(const v1::Task& task);
  // Drops spare jobs while the loaded ones and `more_bytes` take over half of the memory.
  void MakeRoom(const v1::Task::Load& load, double more_bytes);
  absl::Status Load(const v1::Task& task, const Tensors& checkpoint);
  absl::Status Prepare(const v1::Task::Load& load, const Tensors& state, LoadedJob& job);
  absl::Status Train(LoadedJob& job, const v1::Task& task, const Tensors& batch, Send send,
                     Tasks& arrivals, v1::Report& report);

  // Adds what is known beside the steps. `last` is for the end of a task.
  absl::Status Measure(LoadedJob& job, bool last, v1::Report& report);
  // Unless it has just been told, and cannot have `changed` much.
  void TellGpuMemory(bool changed, v1::Report& report);

  const Device& device_;
  Team& team_;
  DataFiles& files_;
  const GroupOptions group_;
  const Log log_;
  const ReplicaOptions replicas_;
  std::atomic<uint64_t> oldest_wanted_ = 0;
  std::optional<GroupPeers> peers_;
  std::map<std::string, LoadedJob> jobs_;
  Stopwatch since_gpu_memory_;
  ShardWriter shard_writer_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_EXECUTOR_H_
