#ifndef SAMESUM_SERVER_MEMBERSHIP_PROCESS_GROUP_H_
#define SAMESUM_SERVER_MEMBERSHIP_PROCESS_GROUP_H_

#include <memory>
#include <optional>
#include <vector>

#include "server/membership/worker_connection.h"

namespace samesum {

// The worker processes that take steps together. The first speaks for all of them, since they agree
// on each step among themselves. Call all with the cluster's mutex held.
class ProcessGroup {
 public:
  using Connections = std::vector<std::shared_ptr<WorkerConnection>>;

  ProcessGroup() = default;
  explicit ProcessGroup(Connections connections) : connections_(std::move(connections)) {}

  const Connections& connections() const { return connections_; }
  int workers() const;
  std::vector<std::string> Names() const;
  std::vector<int> WorkersByRank() const;
  // What each may take, if those that share a limit do so evenly.
  std::vector<int64_t> MemoryByRank() const;

  // The name of a process that has left, if one has.
  std::optional<std::string> Missing() const;
  // Likewise, of one that must no longer take part.
  std::optional<std::string> Dismissed() const;

  // The task that has the processes form their communicator.
  v1::Task::Form NewGeneration() const;

  // Each process gets its own rank, and its own run of a reduction's leaves. `all` has tensors
  // for each rank, or the same for all.
  void Send(const v1::Task& task, std::span<const Tensors> all) const;

  // The next report on `task`, the oldest that is not done. The last comes once all who got the
  // task are through with it, and holds their most telling error. Anyone's reports on older tasks
  // come first if they hold steps, since the process that should have told of those may be gone.
  // Those who alone fail to load a job are dismissed, and the error is then an interruption.
  std::optional<Reply> Receive(const v1::Task& task);

  // Hangs up on the processes that are still at `task` after another timed out waiting for them: at
  // once if they are silent, and otherwise a while later.
  void DropStragglers(const v1::Task& task);

 private:
  std::span<const std::shared_ptr<WorkerConnection>> Recipients(const v1::Task& task) const;

  Connections connections_;
};

// Whether an error only means that a connection broke, so that another group may succeed.
bool IsInterruption(absl::StatusCode code);

}  // namespace samesum

#endif  // SAMESUM_SERVER_MEMBERSHIP_PROCESS_GROUP_H_
