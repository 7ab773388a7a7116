#ifndef SAMESUM_SERVER_JOBS_REDUCTIONS_H_
#define SAMESUM_SERVER_JOBS_REDUCTIONS_H_

#include "server/jobs/cluster_state.h"

namespace samesum {

// Gathers the leaves of named reductions, and has the workers reduce them. Thread-safe.
class Reductions {
 public:
  // `cluster` must outlive the object.
  explicit Reductions(ClusterState& cluster) : cluster_(cluster) {}

  // One call of Reduce, as coordinator.proto describes it.
  absl::StatusOr<Tensor> Take(const v1::ReduceRequest& request, const Tensors& tensors,
                              const ClusterState::GaveUp& gave_up);

 private:
  // What all calls of a reduction must agree on, and the leaves that they have brought.
  struct Open {
    v1::ReduceRequest::Op op;
    int64_t total = 0;
    std::map<int64_t, Tensor> leaves;
    int calls = 0;
    std::shared_ptr<Query> query;  // Once all leaves are in.
  };
  using Leaves = std::map<int64_t, Tensor>;

  absl::StatusOr<std::shared_ptr<Open>> Enter(const v1::ReduceRequest& request,
                                              const Leaves& leaves);
  absl::StatusOr<std::shared_ptr<Query>> Gather(const v1::ReduceRequest& request,
                                                const Leaves& leaves,
                                                std::chrono::milliseconds timeout,
                                                const ClusterState::GaveUp& gave_up);

  ClusterState& cluster_;
  std::mutex mutex_;
  std::condition_variable completed_;
  // Guarded by mutex_.
  std::map<std::string, std::shared_ptr<Open>> open_;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_REDUCTIONS_H_
