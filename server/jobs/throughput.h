#ifndef SAMESUM_SERVER_JOBS_THROUGHPUT_H_
#define SAMESUM_SERVER_JOBS_THROUGHPUT_H_

#include <cstdint>
#include <deque>
#include <utility>

#include "server/jobs/clock.h"

namespace samesum {

// Rows a second, by the clock on the wall, over the last few seconds of work.
class Throughput {
 public:
  // `rows` were finished just now, and took `seconds`.
  void Add(int64_t rows, double seconds);
  double rows_per_second() const;

 private:
  std::deque<std::pair<Clock::time_point, int64_t>> marks_;  // Rows done by then.
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_THROUGHPUT_H_
