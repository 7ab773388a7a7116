#ifndef SAMESUM_SERVER_JOBS_CLUSTER_STATE_H_
#define SAMESUM_SERVER_JOBS_CLUSTER_STATE_H_

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "server/jobs/job.h"
#include "server/membership/values.h"
#include "server/membership/worker_connection.h"

namespace samesum {

// The jobs and the worker processes, under one lock; job.h has the order of locks. Calls post here
// what they want and wait for it to show; the Dispatcher makes it happen. Thread-safe.
class ClusterState {
 public:
  // Says whether the caller has stopped waiting.
  using GaveUp = std::function<bool()>;

  // Past this many, the oldest that are over are forgotten. Their run folders stay.
  static constexpr size_t kMaxJobs = 1024;

  absl::Status CheckRoomForJob();
  void Add(std::shared_ptr<Job> job);
  // Opens a job that has only been listed so far.
  absl::StatusOr<std::shared_ptr<Job>> Find(const std::string& id);
  // The job that a CreateJobRequest with that id has made, which may only be listed, or null.
  std::shared_ptr<Job> FindByRequest(const std::string& request_id);
  // Makes Find say why a stored job is not here.
  void SetAside(const std::string& id, const absl::Status& why);
  absl::StatusOr<UserFile> FindFile(const std::string& sha256);

  v1::JobStatus Describe(const Job& job);
  std::vector<v1::JobStatus> DescribeJobs();
  std::vector<v1::WorkerProcess> DescribeWorkers();

  struct View {
    const std::vector<std::shared_ptr<Job>>& jobs;
    const std::vector<std::shared_ptr<WorkerConnection>>& connections;
    const std::deque<std::shared_ptr<WorkerConnection>>& departed;  // The last few, newest first.
    int workers;
    int64_t dismissals;
  };
  // Calls `read` with the lock held.
  void Read(absl::FunctionRef<void(const View&)> read);
  // The same, for one who changes a job.
  void Change(absl::FunctionRef<void(const View&)> change);

  // Zero means the end of the job's epochs.
  absl::Status Run(Job& job, int64_t last_step);
  absl::Status Cancel(Job& job, const GaveUp& gave_up);

  void WarnOfBatch(Job& job, const std::string& warning);
  // Returns once `step` is in the ledger. If it was submitted before, `batch` is ignored.
  absl::Status Submit(Job& job, int64_t step, const Tensors& batch, const GaveUp& gave_up);

  absl::StatusOr<Reply> Ask(Job& job, v1::Task task, Tensors tensors, const GaveUp& gave_up);
  // The same for a task whose answer nobody waits for.
  void Tell(Job& job, v1::Task task);

  // The reduction is forgotten if nobody else holds it by the time of its turn.
  void PostReduction(const std::shared_ptr<Query>& query);
  absl::StatusOr<Reply> AwaitAnswer(const Query& query, const GaveUp& gave_up,
                                    std::chrono::seconds timeout);
  // One that holds every step that the ledger has now.
  absl::StatusOr<Checkpoint> AwaitCheckpoint(Job& job, const GaveUp& gave_up);

  // Returns the job's status once its step or state is not that of `seen`, or after `timeout`.
  v1::JobStatus AwaitChange(const Job& job, const v1::JobStatus& seen,
                            std::chrono::milliseconds timeout);

  void Join(std::shared_ptr<WorkerConnection> connection);
  void Deliver(WorkerConnection& connection, Reply reply);
  void Leave(WorkerConnection& connection);

  // What the keys start with that groups put in the store. Only workers are told.
  const std::string& group_key_prefix() const { return group_key_prefix_; }

 private:
  friend class CheckpointWriter;
  friend class Dispatcher;
  using Lock = std::unique_lock<std::mutex>;

  absl::StatusOr<std::shared_ptr<Job>> FindListed(const std::string& id);
  absl::Status Await(Lock& lock, const GaveUp& gave_up, const char* what,
                     absl::FunctionRef<bool()> done,
                     std::chrono::seconds timeout = std::chrono::hours(1));

  const std::string group_key_prefix_ = NewKeyPrefix();
  std::mutex mutex_;
  std::condition_variable changed_;

  // All guarded by mutex_.
  std::vector<std::shared_ptr<Job>> jobs_;
  std::map<std::string, absl::Status> set_aside_;
  std::deque<std::weak_ptr<Query>> reductions_;
  std::vector<std::shared_ptr<WorkerConnection>> connections_;
  std::deque<std::shared_ptr<WorkerConnection>> departed_;
  int64_t dismissals_ = 0;
  int workers_ = 0;  // Those that take part in steps.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_CLUSTER_STATE_H_
