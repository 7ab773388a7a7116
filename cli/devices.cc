#include "cli/devices.h"

#include <absl/strings/match.h>

#include <cstdlib>

#include "base/machine.h"
#include "base/status.h"
#include "kernels/gpu.h"
#include "kernels/isa.h"

namespace samesum {

absl::StatusOr<bool> WantsGpus(const std::string& device) {
  if (absl::EqualsIgnoreCase(device, "cpu")) return false;
  if (absl::EqualsIgnoreCase(device, "cuda")) return true;
  return Invalid("--device: must be cpu or cuda, not %s", Quoted(device));
}

absl::StatusOr<int> CountGpusFor(const std::string& device, const std::string& isa) {
  ASSIGN_OR_RETURN(const bool on_gpus, WantsGpus(device));
  if (!on_gpus) return 0;
  if (!isa.empty()) return Invalid("--isa: is for --device cpu");
  return Within("--device cuda", Gpu::Count());
}

absl::StatusOr<const Device*> OpenDevice(int gpu, const std::string& isa) {
  if (gpu < 0) return Within("--isa", FindCpuDevice(isa));
  ASSIGN_OR_RETURN(Gpu* const opened, Gpu::Open(gpu));
  return opened->device();
}

absl::StatusOr<OwnDevice> OpenOwnDevice(const std::string& device, const std::string& isa,
                                        int workers) {
  ASSIGN_OR_RETURN(const int gpus, CountGpusFor(device, isa));
  ASSIGN_OR_RETURN(const Device* const opened, OpenDevice(gpus > 0 ? 0 : -1, isa));
  return OwnDevice{opened, gpus > 0 ? 1 : workers > 0 ? workers : UsableCpus()};
}

std::map<std::string, std::string> LocalNcclSettings() {
  std::map<std::string, std::string> settings = {{"NCCL_SOCKET_IFNAME", "lo"},
                                                 {"NCCL_RAS_ENABLE", "0"}};
  std::erase_if(settings,
                [](const auto& setting) { return std::getenv(setting.first.c_str()) != nullptr; });
  return settings;
}

}  // namespace samesum
