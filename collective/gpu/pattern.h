#ifndef SAMESUM_COLLECTIVE_GPU_PATTERN_H_
#define SAMESUM_COLLECTIVE_GPU_PATTERN_H_

#include <absl/status/status.h>

#include "kernels/gpu.h"
#include "samesum/communicator.h"

namespace samesum::collective {

// Sends known values through each of NCCL's operations that `group` uses, and through the kernel
// that adds. All ranks call this. A wrong result is a DataLoss that names the collective.
absl::Status ExchangePattern(Communicator& group, Gpu& gpu, std::chrono::milliseconds timeout);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_PATTERN_H_
