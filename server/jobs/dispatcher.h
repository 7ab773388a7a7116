#ifndef SAMESUM_SERVER_JOBS_DISPATCHER_H_
#define SAMESUM_SERVER_JOBS_DISPATCHER_H_

#include <deque>
#include <memory>
#include <optional>
#include <thread>

#include "base/log.h"
#include "server/jobs/checkpoint_writer.h"
#include "server/jobs/cluster_state.h"
#include "server/jobs/scheduler.h"
#include "server/membership/process_group.h"

namespace samesum {

// The one thread that hands out tasks and records their results. Jobs take turns, and reductions
// get every other one.
//
// Whoever comes or goes, and why, the remedy is the same: a new group forms, and each job is loaded
// again, from the replica that has come furthest, from shards that are all still in place, or else
// from its checkpoint. Steps that the ledger already has must come out the same again.
class Dispatcher {
 public:
  // `cluster` must outlive the dispatcher. A worker that is silent for `timeout` is dropped.
  Dispatcher(ClusterState& cluster, std::chrono::seconds timeout, Log log);
  ~Dispatcher();

  // Grants no more steps, and returns once every job is saved, or after `timeout`.
  void WindDown(std::chrono::seconds timeout);

 private:
  using Lock = ClusterState::Lock;

  void Run();

  // All of these are called with the cluster's mutex held. Those that take the lock let go of it
  // for files.
  bool Advance(Lock& lock);
  void DropSilentWorkers();
  bool ReleaseLeavingProcess();
  ProcessGroup::Connections WantedConnections() const;
  Scheduler scheduler() const;
  std::optional<ScheduledTask> NextTask();
  void Send(Lock& lock, ScheduledTask scheduled);
  void NoteForming(const absl::Status& outcome);
  void NoteDroppedSpares(const v1::Task::Load& load);
  bool WaitsForMemory(Job& job, const absl::Status& why);
  void Receive(Lock& lock, Reply reply);
  absl::Status Record(Lock& lock, Job& job, const Reply& reply);
  void Fail(Job& job, const absl::Status& why);
  // A `repair` follows a divergence, and has been counted as that.
  void Interrupt(const std::string& why, bool repair);
  void ReplaceGroup(ProcessGroup::Connections connections);

  ClusterState& cluster_;
  const std::chrono::seconds timeout_;
  const Log log_;

  // All guarded by the cluster's mutex.
  ProcessGroup group_;
  bool formed_ = false;  // Or about to be.
  int failures_to_form_ = 0;
  bool just_reduced_ = false;
  std::deque<ScheduledTask> under_way_;
  uint64_t next_task_id_ = 1;
  Clock::time_point last_look_ = Clock::now();
  bool winding_down_ = false;
  bool at_rest_ = false;
  bool quit_ = false;

  CheckpointWriter writer_{cluster_, [this](Job& job, const absl::Status& why) { Fail(job, why); }};
  std::thread thread_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_DISPATCHER_H_
