#ifndef SAMESUM_KERNELS_SIMD_DEVICE_H_
#define SAMESUM_KERNELS_SIMD_DEVICE_H_

#include <vector>

#include "kernels/device.h"

namespace samesum::simd {

// The Highway devices that this processor can run, fastest first.
std::vector<const Device*> SupportedDevices();

}  // namespace samesum::simd

#endif  // SAMESUM_KERNELS_SIMD_DEVICE_H_
