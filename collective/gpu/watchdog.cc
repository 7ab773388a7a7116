#include "collective/gpu/watchdog.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace samesum::collective {
namespace {

// An exception, such as a lack of memory, has no caller to reach on this thread.
absl::Status OutcomeOf(const Watchdog::Task& task) try {
  return task();
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace

Watchdog::Watchdog(Waiter& waiter, std::function<void()> release)
    : waiter_(waiter), release_(std::move(release)) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Watchdog::Add(Task task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) changed_.notify_all();
}

void Watchdog::Drain(absl::FunctionRef<void()> look) {
  awaited_ = true;
  for (std::unique_lock lock(mutex_);
       !changed_.wait_for(lock, kLookInterval, [&] { return tasks_.empty(); }); lock.lock()) {
    lock.unlock();
    look();
  }
  awaited_ = false;
}

void Watchdog::Run() {
  for (std::unique_lock lock(mutex_);;) {
    changed_.wait(lock, [&] { return ending_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    Task task = std::exchange(tasks_.front(), nullptr);
    lock.unlock();
    absl::Status status = waiter_.failure();
    if (status.ok()) status = OutcomeOf(task);
    // In this order: whoever finds the stream free can learn of the failure, and so have the peers
    // before an abort that may take a while.
    if (!status.ok()) waiter_.Fail(status).IgnoreError();
    task = nullptr;
    if (!status.ok()) release_();
    lock.lock();
    tasks_.pop_front();
    if (tasks_.empty()) changed_.notify_all();
  }
}

absl::Status Watchdog::Await(int gpu, Deadline deadline, Wait wait,
                             absl::FunctionRef<absl::Status()> check) const {
  using std::chrono::microseconds;
  const Clock::time_point start = Clock::now();
  for (Clock::time_point now = start, counted_from = start;; now = Clock::now()) {
    // The look comes after the clock's, so a process that was stopped does not blame its GPU.
    if (wait(std::clamp<Clock::duration>((now - start) / 32, microseconds(20), microseconds(2000))))
      return absl::OkStatus();
    // If the stream has got there meanwhile, the trouble is a later call's, which may explain it.
    if (absl::Status trouble = check(); !trouble.ok()) return wait({}) ? absl::OkStatus() : trouble;
    if (deadline == Deadline::kWhileAwaited && !awaited_) counted_from = now;
    if (now - counted_from >= waiter_.timeout()) {
      return absl::DeadlineExceededError(absl::StrFormat("GPU %d has not finished its work in %s",
                                                         gpu, SecondsText(waiter_.timeout())));
    }
  }
}

}  // namespace samesum::collective
