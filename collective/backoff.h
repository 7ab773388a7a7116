#ifndef SAMESUM_COLLECTIVE_BACKOFF_H_
#define SAMESUM_COLLECTIVE_BACKOFF_H_

#include <algorithm>
#include <thread>

#include "base/status.h"
#include "samesum/communicator.h"

namespace samesum::collective {

using Clock = std::chrono::steady_clock;

// How often a waiting rank looks for trouble.
inline constexpr std::chrono::milliseconds kLookInterval(20);

// So that it can be added to a clock.
inline std::chrono::milliseconds Bounded(
    std::chrono::milliseconds time,
    std::chrono::milliseconds least = std::chrono::milliseconds(1)) {
  return std::clamp<std::chrono::milliseconds>(time, least, std::chrono::years(100));
}

inline std::string SecondsText(std::chrono::milliseconds time) {
  return absl::StrFormat("%g s", static_cast<double>(time.count()) / 1000);
}

// One wait while a group forms. It polls, more and more slowly.
class Backoff {
 public:
  explicit Backoff(const GroupOptions& options) : options_(options) {}

  // Returns how long to pause before the next try. A timeout has the message that `late` returns.
  template <typename Late>
  absl::StatusOr<std::chrono::microseconds> Next(Late late) const {
    if (options_.should_stop && options_.should_stop()) {
      return absl::CancelledError("stopped while the group was forming");
    }
    const auto waited =
        std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start_);
    if (waited >= options_.timeout) {
      return absl::DeadlineExceededError("after " + SecondsText(options_.timeout) + ", " + late());
    }
    return std::clamp<std::chrono::microseconds>(waited / 8, std::chrono::microseconds(200),
                                                 kLookInterval);
  }

  template <typename Late>
  absl::Status Pause(Late late) const {
    ASSIGN_OR_RETURN(const auto pause, Next(late));
    std::this_thread::sleep_for(pause);
    return absl::OkStatus();
  }

 private:
  const GroupOptions& options_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_BACKOFF_H_
