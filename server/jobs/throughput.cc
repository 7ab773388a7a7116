#include "server/jobs/throughput.h"

#include <algorithm>

namespace samesum {

void Throughput::Add(int64_t rows, double seconds) {
  constexpr std::chrono::seconds kWindow(5);
  const Clock::time_point now = Clock::now();
  const auto began =
      now - std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
  if (marks_.empty() || began - marks_.back().first > kWindow) marks_ = {{began, 0}};
  marks_.emplace_back(now, marks_.back().second + rows);
  while (now - marks_[1].first > kWindow) marks_.pop_front();
}

double Throughput::rows_per_second() const {
  if (marks_.empty()) return 0;
  const std::chrono::duration<double> time = marks_.back().first - marks_.front().first;
  return static_cast<double>(marks_.back().second - marks_.front().second) /
         std::max(time.count(), 1e-9);
}

}  // namespace samesum
