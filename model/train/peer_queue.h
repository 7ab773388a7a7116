#ifndef SAMESUM_MODEL_TRAIN_PEER_QUEUE_H_
#define SAMESUM_MODEL_TRAIN_PEER_QUEUE_H_

#include <absl/cleanup/cleanup.h>
#include <absl/status/status.h>

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "kernels/device.h"

namespace samesum {

// Makes calls of the peers in their order, beside a replica's own work: on a thread of its own, or
// on a GPU's second stream. After a failure it makes no further one. One thread uses it.
class PeerQueue {
 public:
  // `device` must outlive the queue.
  explicit PeerQueue(const Device& device) : device_(device) {}
  ~PeerQueue();

  // The number of calls since Finish, this one included.
  using Ticket = size_t;
  // Unless other work goes on `meanwhile`, the call may wait until it is awaited.
  Ticket Push(std::function<absl::Status()> call, bool meanwhile = true);

  // The device's next work sees what that call and those before it have written. The peers' own
  // deadline bounds the wait.
  void Await(Ticket ticket);
  // Awaits all, and returns the first failure. Only now may the caller use the peers itself.
  absl::Status Finish();

  // Ends with Finish, so that no call outlives its caller when memory runs out.
  [[nodiscard]] auto FinishAtExit() {
    return absl::Cleanup([this] { Finish().IgnoreError(); });
  }

  // That a processor has spent in those two, since the last call.
  double TakeWaitedSeconds() { return std::exchange(waited_seconds_, 0); }

 private:
  void Serve();
  // Without the lock meanwhile.
  void CallNext(std::unique_lock<std::mutex>& lock);

  const Device& device_;
  const bool only_queues_ = device_.place().gpu != nullptr;
  Ticket pushed_ = 0;
  Ticket awaited_ = 0;
  double waited_seconds_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::function<absl::Status()>> calls_;  // Guarded by mutex_, like the next four.
  size_t done_ = 0;
  bool busy_ = false;
  bool closing_ = false;
  absl::Status status_;
  std::thread thread_;  // Started when it is first needed.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PEER_QUEUE_H_
