#ifndef SAMESUM_KERNELS_CUDA_LINEAR_H_
#define SAMESUM_KERNELS_CUDA_LINEAR_H_

#include <memory>

#include "kernels/cuda/queue.h"
#include "kernels/device.h"

namespace samesum::cuda {

// Convolutions and dense layers as contractions. They read the weights where they lie, and the
// first share of a call does all of its work.
// `queue` must outlive the result.
absl::StatusOr<std::unique_ptr<Linear>> PrepareContractions(Queue& queue, const Window& window);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_LINEAR_H_
