#include "base/team.h"

#include "base/futex.h"
#include "base/machine.h"

namespace samesum {

void Team::Counter::Increment() {
  value.fetch_add(1);
  if (sleepers.load() > 0) FutexWakeAll(value);
}

void Team::Counter::WaitFor(uint32_t target, std::chrono::microseconds spin) {
  // Another process may need this processor, so all but the start of the spin yields.
  constexpr std::chrono::microseconds kSelfish(20);
  const auto start = std::chrono::steady_clock::now();
  for (uint32_t seen = value.load(); seen != target; seen = value.load()) {
    if (const auto waited = std::chrono::steady_clock::now() - start; waited < spin) {
      waited < kSelfish ? SpinPause() : std::this_thread::yield();
    } else {
      sleepers.fetch_add(1);
      FutexWait(value, seen, std::chrono::seconds(60));
      sleepers.fetch_sub(1);
    }
  }
}

// With more threads than processors, spinning only delays the thread that is waited for.
Team::Team(int size) : size_(size), spin_(size <= UsableCpus() ? 500 : 0) {
  for (int index = 1; index < size; ++index) threads_.emplace_back(&Team::Serve, this, index);
}

Team::~Team() {
  work_ = nullptr;
  started_.Increment();
  for (std::thread& thread : threads_) thread.join();
}

void Team::Run(absl::FunctionRef<void(Share)> work) {
  const uint32_t all_finished = finished_.value.load() + size_ - 1;
  work_ = &work;
  started_.Increment();
  work({0, size_});
  finished_.WaitFor(all_finished, spin_);
  work_ = nullptr;
}

void Team::Serve(int index) {
  for (uint32_t round = 1;; ++round) {
    started_.WaitFor(round, spin_);
    if (work_ == nullptr) return;
    (*work_)({index, size_});
    finished_.Increment();
  }
}

}  // namespace samesum
