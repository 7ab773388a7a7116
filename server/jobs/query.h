#ifndef SAMESUM_SERVER_JOBS_QUERY_H_
#define SAMESUM_SERVER_JOBS_QUERY_H_

#include <optional>

#include "server/membership/worker_connection.h"

namespace samesum {

// A task that a client wants done: a reduction, or something on a job's latest weights.
struct Query {
  v1::Task task;
  Tensors tensors;
  // Guarded by the cluster's mutex.
  std::optional<absl::StatusOr<Reply>> answer;
  int interruptions = 0;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_QUERY_H_
