#ifndef SAMESUM_KERNELS_REFERENCE_DEVICE_H_
#define SAMESUM_KERNELS_REFERENCE_DEVICE_H_

#include "kernels/device.h"

namespace samesum::reference {

// The slow twin of every kernel: scalar code that follows docs/numerics.md line by line.
const Device& TheDevice();

}  // namespace samesum::reference

#endif  // SAMESUM_KERNELS_REFERENCE_DEVICE_H_
