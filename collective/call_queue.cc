#include "collective/call_queue.h"

#include "collective/backoff.h"

namespace samesum::collective {
namespace {

class QueuedRequest final : public Request {
 public:
  explicit QueuedRequest(std::shared_future<absl::Status> result) : result_(std::move(result)) {}
  ~QueuedRequest() override { result_.wait(); }

  bool Test() override { return TestWithin({}); }
  bool TestWithin(std::chrono::milliseconds longest) override {
    // With no time this returns at once, where wait_until would sleep.
    return result_.wait_for(Bounded(longest, /*least=*/{})) == std::future_status::ready;
  }
  // Each call of the work has its own deadline.
  absl::Status Wait() override { return result_.get(); }

 private:
  const std::shared_future<absl::Status> result_;
};

}  // namespace

CallQueue::~CallQueue() {
  if (!thread_.joinable()) return;
  latest_.wait();
  tasks_.Close();
  thread_.join();
}

std::unique_ptr<Request> CallQueue::Push(std::function<absl::Status()> work) {
  if (!thread_.joinable()) {
    thread_ = std::thread([this] {
      while (auto task = tasks_.Pop()) {
        (*task)();
        --unfinished_;
      }
    });
  }
  std::packaged_task<absl::Status()> task(std::move(work));
  latest_ = task.get_future();
  ++unfinished_;
  tasks_.Push(std::move(task));
  return std::make_unique<QueuedRequest>(latest_);
}

}  // namespace samesum::collective
