#ifndef SAMESUM_COLLECTIVE_GPU_WATCHDOG_H_
#define SAMESUM_COLLECTIVE_GPU_WATCHDOG_H_

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "collective/waiter.h"

namespace samesum::collective {

// A thread that does the host's part of queued calls, in their order. The first task that fails
// breaks the group, and all later ones are destroyed without being run.
class Watchdog {
 public:
  using Task = std::function<absl::Status()>;
  // Whether the stream has got there. If not, it may sleep for the given time.
  using Wait = absl::FunctionRef<bool(Clock::duration nap)>;

  enum class Deadline : uint8_t {
    kFromNow,
    kWhileAwaited,  // The work before a call may take any time, unless a thread is in Drain.
  };

  // `waiter` must outlive the object. After a failure, the thread calls `release` to free streams.
  Watchdog(Waiter& waiter, std::function<void()> release);
  // After the tasks so far.
  ~Watchdog();

  void Add(Task task);
  // Until no task is left. Calls `look` now and then.
  void Drain(absl::FunctionRef<void()> look);

  // For tasks: waits for a stream of that GPU, within the group's timeout, unless `check` fails.
  absl::Status Await(int gpu, Deadline deadline, Wait wait,
                     absl::FunctionRef<absl::Status()> check) const;

 private:
  void Run();

  Waiter& waiter_;
  const std::function<void()> release_;
  std::atomic<bool> awaited_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  // Guarded by mutex_. The first is at work, and left empty in the queue.
  std::deque<Task> tasks_;
  bool ending_ = false;  // Guarded by mutex_.

  std::thread thread_{&Watchdog::Run, this};
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_WATCHDOG_H_
