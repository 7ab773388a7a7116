#ifndef SAMESUM_WORKER_REDUCTION_H_
#define SAMESUM_WORKER_REDUCTION_H_

#include "base/team.h"
#include "formats/tensor.h"
#include "samesum/communicator.h"

namespace samesum {

// This process's part in a client's reduction. `leaves` are its run, and `like` has their type and
// shape. The ranks are the processes of `group`, or if there is only one, the threads of `team`.
absl::StatusOr<Tensor> ReduceLeaves(std::span<const Tensor> leaves, Tensor like, Op op,
                                    Communicator& group, Team& team);

}  // namespace samesum

#endif  // SAMESUM_WORKER_REDUCTION_H_
