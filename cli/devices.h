// From --device and --isa to devices.

#ifndef SAMESUM_CLI_DEVICES_H_
#define SAMESUM_CLI_DEVICES_H_

#include <absl/status/statusor.h>

#include <map>
#include <string>

#include "kernels/device.h"

namespace samesum {

// False for "cpu", and true for "cuda".
absl::StatusOr<bool> WantsGpus(const std::string& device);

// Zero for "cpu". For "cuda", all that this process sees.
absl::StatusOr<int> CountGpusFor(const std::string& device, const std::string& isa);

// A negative `gpu` means the processor.
absl::StatusOr<const Device*> OpenDevice(int gpu, const std::string& isa);

// For a command that works in its own process, on the first GPU or on the processor.
struct OwnDevice {
  const Device* device;
  int threads;
};
// Zero `workers` means one for each processor.
absl::StatusOr<OwnDevice> OpenOwnDevice(const std::string& device, const std::string& isa,
                                        int workers);

// The variables that keep NCCL off the network, for a group on this machine. Those that the user
// has set are left out.
std::map<std::string, std::string> LocalNcclSettings();

}  // namespace samesum

#endif  // SAMESUM_CLI_DEVICES_H_
