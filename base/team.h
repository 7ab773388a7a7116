#ifndef SAMESUM_BASE_TEAM_H_
#define SAMESUM_BASE_TEAM_H_

#include <absl/functional/function_ref.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>
#include <vector>

#include "base/range.h"

namespace samesum {

// A fixed set of threads that run one function together. The caller of Run is the first of them.
// Not thread-safe: one thread owns the team.
class Team {
 public:
  explicit Team(int size);
  ~Team();

  int size() const { return size_; }

  // Calls `work` once on each thread, with that thread's share, and returns when all have
  // returned. Allocates nothing.
  void Run(absl::FunctionRef<void(Share)> work);

 private:
  // A counter that threads wait on. They spin for a while first, because the phases of a step
  // follow each other faster than a sleeping thread wakes.
  struct alignas(128) Counter {
    void Increment();
    void WaitFor(uint32_t target, std::chrono::microseconds spin);

    std::atomic<uint32_t> value{0};
    std::atomic<int> sleepers{0};
  };

  void Serve(int index);

  Counter started_;
  Counter finished_;
  const int size_;
  const std::chrono::microseconds spin_;
  const absl::FunctionRef<void(Share)>* work_ = nullptr;  // Null tells the threads to end.
  std::vector<std::thread> threads_;
};

}  // namespace samesum

#endif  // SAMESUM_BASE_TEAM_H_
