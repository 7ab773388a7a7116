#include "model/train/background_sum.h"

#include <utility>

namespace samesum {

BackgroundSum::~BackgroundSum() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void BackgroundSum::Send(const Sums& sums, Range part, bool meanwhile) {
  {
    std::unique_lock lock(mutex_);
    sums_ = sums;
    parts_.push_back(part);
    if (queues_) return SendNext(lock);
  }
  if (!meanwhile) return;
  if (!thread_.joinable()) thread_ = std::thread(&BackgroundSum::Serve, this);
  changed_.notify_all();
}

absl::Status BackgroundSum::Finish() {
  std::unique_lock lock(mutex_);
  while (done_ < parts_.size()) busy_ ? changed_.wait(lock) : SendNext(lock);
  parts_.clear();
  done_ = 0;
  return std::exchange(status_, absl::OkStatus());
}

void BackgroundSum::Serve() {
  std::unique_lock lock(mutex_);
  while (!closing_) {
    if (busy_ || done_ == parts_.size()) {
      changed_.wait(lock);
    } else {
      SendNext(lock);
      changed_.notify_all();
    }
  }
}

void BackgroundSum::SendNext(std::unique_lock<std::mutex>& lock) {
  if (status_.ok()) {
    const Sums sums = sums_;
    const Range part = parts_[done_];
    busy_ = true;
    lock.unlock();
    arrays_.clear();
    for (float* const array : sums.arrays) arrays_.push_back(array + part.begin);
    absl::Status status = sums.peers->Sum(sums.cuts, arrays_, part.size());
    lock.lock();
    busy_ = false;
    status_ = std::move(status);
  }
  ++done_;
}

}  // namespace samesum
