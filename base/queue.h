#ifndef SAMESUM_BASE_QUEUE_H_
#define SAMESUM_BASE_QUEUE_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

namespace samesum {

// Hands items from one thread to another.
template <typename T>
class Queue {
 public:
  void Push(T item) {
    const std::lock_guard lock(mutex_);
    if (!closed_) items_.push_back(std::move(item));
    changed_.notify_one();
  }

  // From now on Pop returns nothing. Whatever is left, or comes later, is dropped.
  void Close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    items_.clear();
    changed_.notify_all();
  }

  // Waits for an item, or for Close.
  std::optional<T> Pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    if (closed_) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

  // Calls `use` with the item that Pop would give, if there is one. It does not wait.
  template <typename Use>
  void Peek(Use use) {
    const std::lock_guard lock(mutex_);
    if (!items_.empty()) use(items_.front());
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;  // Guarded by mutex_.
  bool closed_ = false;  // Guarded by mutex_.
};

}  // namespace samesum

#endif  // SAMESUM_BASE_QUEUE_H_
