#include "model/train/peer_queue.h"

#include <utility>

namespace samesum {

PeerQueue::~PeerQueue() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

PeerQueue::Ticket PeerQueue::Push(std::function<absl::Status()> call, bool meanwhile) {
  {
    std::unique_lock lock(mutex_);
    calls_.push_back(std::move(call));
    if (only_queues_) CallNext(lock);
  }
  if (meanwhile && !only_queues_) {
    if (!thread_.joinable()) thread_ = std::thread(&PeerQueue::Serve, this);
    changed_.notify_all();
  }
  return ++pushed_;
}

void PeerQueue::Await(Ticket ticket) {
  if (ticket <= awaited_) return;
  if (only_queues_) {
    awaited_ = pushed_;
    return device_.Join();
  }
  const Stopwatch watch;
  std::unique_lock lock(mutex_);
  while (done_ < ticket) busy_ ? changed_.wait(lock) : CallNext(lock);
  awaited_ = done_;
  if (done_ < calls_.size()) changed_.notify_all();
  waited_seconds_ += watch.seconds();
}

absl::Status PeerQueue::Finish() {
  Await(pushed_);
  const std::lock_guard lock(mutex_);
  calls_.clear();
  pushed_ = awaited_ = done_ = 0;
  return std::exchange(status_, absl::OkStatus());
}

void PeerQueue::Serve() {
  std::unique_lock lock(mutex_);
  while (!closing_) {
    if (busy_ || done_ == calls_.size()) {
      changed_.wait(lock);
    } else {
      CallNext(lock);
      changed_.notify_all();
    }
  }
}

void PeerQueue::CallNext(std::unique_lock<std::mutex>& lock) {
  if (status_.ok()) {
    const std::function<absl::Status()> call = std::move(calls_[done_]);
    busy_ = true;
    lock.unlock();
    absl::Status status = call();
    lock.lock();
    busy_ = false;
    status_ = std::move(status);
  }
  ++done_;
}

}  // namespace samesum
