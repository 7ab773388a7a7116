#ifndef SAMESUM_SERVER_JOBS_CLOCK_H_
#define SAMESUM_SERVER_JOBS_CLOCK_H_

#include <chrono>

namespace samesum {

using Clock = std::chrono::steady_clock;

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_CLOCK_H_
