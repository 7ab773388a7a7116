// The CPU devices: one for each instruction set, and the plain reference.

#ifndef SAMESUM_KERNELS_ISA_H_
#define SAMESUM_KERNELS_ISA_H_

#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace samesum {

// Those that this processor can run, fastest first. The reference is always there, and last.
const std::vector<const Device*>& CpuDevices();

inline const Device& FastestCpu() { return *CpuDevices().front(); }

// By name: "reference", "avx2", "avx512" or "neon". An empty name gives the fastest.
absl::StatusOr<const Device*> FindCpuDevice(std::string_view name);

}  // namespace samesum

#endif  // SAMESUM_KERNELS_ISA_H_
