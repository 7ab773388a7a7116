#ifndef SAMESUM_BASE_STOPWATCH_H_
#define SAMESUM_BASE_STOPWATCH_H_

#include <chrono>
#include <utility>

namespace samesum {

// From some origin, by a clock that never jumps.
inline double SteadySeconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

class Stopwatch {
 public:
  // Seconds since the last lap, or the start.
  double Lap() {
    const auto before = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - before).count();
  }

  double seconds() const { return Stopwatch(*this).Lap(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace samesum

#endif  // SAMESUM_BASE_STOPWATCH_H_
