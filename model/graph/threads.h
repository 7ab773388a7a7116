#ifndef SAMESUM_MODEL_GRAPH_THREADS_H_
#define SAMESUM_MODEL_GRAPH_THREADS_H_

#include <atomic>
#include <cstdint>

#include "base/team.h"
#include "kernels/float_mode.h"

namespace samesum {

// Who does the work of one pass: the calling thread alone, or a whole team.
class PassThreads {
 public:
  PassThreads() = default;
  // `team` must outlive the object.
  explicit PassThreads(Team& team) : team_(team.size() > 1 ? &team : nullptr) {}

  // Calls `work` with every share. There are more of those than threads, so that a slow processor
  // takes fewer.
  void Run(absl::FunctionRef<void(Share)> work) const {
    if (team_ == nullptr) return work({});
    const int64_t count = kSharesPerThread * team_->size();
    std::atomic<int64_t> next = 0;
    team_->Run([&](Share /*own*/) {
      const FloatMode mode;
      for (int64_t index = next++; index < count; index = next++) work({index, count});
    });
  }

 private:
  static constexpr int64_t kSharesPerThread = 2;

  Team* team_ = nullptr;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAPH_THREADS_H_
