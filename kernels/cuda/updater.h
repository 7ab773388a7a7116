#ifndef SAMESUM_KERNELS_CUDA_UPDATER_H_
#define SAMESUM_KERNELS_CUDA_UPDATER_H_

#include <memory>
#include <vector>

#include "kernels/cuda/queue.h"
#include "kernels/device.h"

namespace samesum::cuda {

// `device` is the one that has the `queue`. Both must outlive the result.
absl::StatusOr<std::unique_ptr<Updater>> NewGpuUpdater(const Device& device, Queue& queue,
                                                       const Secret& secret,
                                                       std::vector<UpdatedArray> arrays);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_UPDATER_H_
