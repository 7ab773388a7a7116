#ifndef SAMESUM_COLLECTIVE_CALL_QUEUE_H_
#define SAMESUM_COLLECTIVE_CALL_QUEUE_H_

#include <atomic>
#include <future>
#include <thread>

#include "base/queue.h"
#include "samesum/communicator.h"

namespace samesum::collective {

// Does work in its order, on a thread that starts with the first.
class CallQueue {
 public:
  CallQueue() = default;
  CallQueue(const CallQueue&) = delete;
  // After the work that is left.
  ~CallQueue();

  std::unique_ptr<Request> Push(std::function<absl::Status()> work);

  // Waits for all that was pushed, unless the caller is itself a part of that.
  void Drain() const {
    if (unfinished_ > 0 && std::this_thread::get_id() != thread_.get_id()) latest_.wait();
  }

 private:
  Queue<std::packaged_task<absl::Status()>> tasks_;
  std::shared_future<absl::Status> latest_;
  std::atomic<int> unfinished_ = 0;
  std::thread thread_;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_CALL_QUEUE_H_
