#ifndef SAMESUM_KERNELS_CUDA_DEVICE_H_
#define SAMESUM_KERNELS_CUDA_DEVICE_H_

#include <memory>

#include "kernels/cuda/context.h"
#include "kernels/device.h"

namespace samesum::cuda {

// `gpu` must outlive the device.
absl::StatusOr<std::unique_ptr<Device>> NewDevice(Context& gpu);

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_DEVICE_H_
