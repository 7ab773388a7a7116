#ifndef SAMESUM_SERVER_MEMBERSHIP_WORKER_CONNECTION_H_
#define SAMESUM_SERVER_MEMBERSHIP_WORKER_CONNECTION_H_

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "base/queue.h"
#include "formats/tensor.h"
#include "samesum/v1/workers.pb.h"

namespace samesum {

struct Reply {
  v1::Report report;
  Tensors tensors;
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
};

// A worker process, for as long as its connection lasts. One that returns is another connection, so
// nothing that it did before can count.
struct WorkerConnection {
  // A mean over the steps of the latest report that had any.
  struct LatestStep {
    double seconds = 0;
    double compute_seconds = 0;
    double grains = 0;
  };

  WorkerConnection(const v1::Report& first, std::function<void()> hang_up)
      : process(first.hello().process()),
        machine(first.hello().machine()),
        memory(first.hello().memory().begin(), first.hello().memory().end()),
        gpu_memory(first.gpu_memory()),
        hang_up(std::move(hang_up)) {}

  // Hold the cluster's mutex for these two. The first ends the connection.
  void HangUp() {
    if (hang_up) std::exchange(hang_up, nullptr)();
  }
  // The dispatcher tells it why.
  void Dismiss(absl::Status why) {
    dismissal = std::move(why);
    leaving = true;
  }

  const v1::WorkerProcess process;
  const std::string machine;
  const std::vector<v1::Report::Hello::MemoryLimit> memory;
  // A thread of the connection's sends these, so that a frozen worker holds nobody up.
  Queue<std::pair<v1::Task, Tensors>> outbox;
  std::atomic<bool> heard = true;  // Since the dispatcher last looked.

  // Guarded by the cluster's mutex.
  std::deque<Reply> inbox;
  std::map<std::string, int64_t> replicas;          // Their steps by job, after its last task.
  std::map<std::string, v1::Report::Shard> shards;  // Those of them that are shards.
  // By the task that asked for them. Those that it has written itself have no tensors.
  std::map<uint64_t, Tensors> saved_shards;
  std::chrono::steady_clock::duration silence{};
  bool proven = false;  // It has been in a group that formed.
  bool leaving = false;
  bool told = false;  // That it may go, or must.
  bool gone = false;
  int faults = 0;  // Times that it was found wrong.
  absl::Status dismissal;
  double wait_seconds = 0;
  int64_t grains = 0;  // That it has owned.
  std::optional<LatestStep> latest_step;
  v1::Report::GpuMemory gpu_memory;
  int64_t sent_bytes = 0;
  int64_t cache_bytes = 0;        // Of its open generations.
  std::function<void()> hang_up;  // Null once it has been called, or the process is gone.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MEMBERSHIP_WORKER_CONNECTION_H_
