#ifndef SAMESUM_SERVER_MEMBER_H_
#define SAMESUM_SERVER_MEMBER_H_

#include <chrono>
#include <deque>
#include <functional>
#include <mutex>

#include "formats/tensor.h"
#include "samesum/v1/workers.pb.h"

namespace samesum {

struct Reply {
  v1::Report report;
  Tensors tensors;
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
};

// A worker process, for as long as its connection lasts.
class Member {
 public:
  using Write = std::function<void(const v1::Task&, const Tensors&)>;

  // `hang_up` ends the connection.
  Member(const v1::Report::Hello& hello, Write write, std::function<void()> hang_up)
      : process(hello.process()),
        machine(hello.machine()),
        hang_up(std::move(hang_up)),
        write_(std::move(write)) {}

  // A failure shows as the end of the connection.
  void Send(const v1::Task& task, const Tensors& tensors) {
    const std::lock_guard lock(write_mutex_);
    if (write_) write_(task, tensors);
  }

  // Once this returns, `write` is never called again.
  void Disconnect() {
    const std::lock_guard lock(write_mutex_);
    write_ = nullptr;
  }

  // The dispatcher tells it why, as soon as the crew can do without it. Hold the board's mutex.
  void Dismiss(absl::Status why) {
    dismissal = std::move(why);
    leaving = true;
  }

  const v1::WorkerProcess process;
  const std::string machine;

  // Guarded by the board's mutex.
  std::deque<Reply> inbox;
  bool proven = false;  // It has been in a crew that formed.
  bool leaving = false;
  bool gone = false;
  int faults = 0;  // Times that it was found wrong.
  absl::Status dismissal;
  double wait_seconds = 0;
  int64_t sent_bytes = 0;
  std::function<void()> hang_up;  // Null once it has been called, or the member is gone.

 private:
  std::mutex write_mutex_;
  Write write_;  // Guarded by write_mutex_.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_MEMBER_H_
