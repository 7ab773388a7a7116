#ifndef SAMESUM_CLI_PROGRESS_H_
#define SAMESUM_CLI_PROGRESS_H_

#include <chrono>

#include "samesum/v1/coordinator.pb.h"

namespace samesum {

// A job's progress on standard error: a bar on a terminal, and elsewhere a line now and then.
class Progress {
 public:
  explicit Progress(int batch_size) : batch_size_(batch_size) {}
  ~Progress();

  void Show(const v1::JobStatus& status);

 private:
  const int batch_size_;
  std::chrono::steady_clock::time_point next_line_;
  int64_t shown_step_ = 0;
  int64_t validated_step_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_CLI_PROGRESS_H_
