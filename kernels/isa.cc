#include "kernels/isa.h"

#include <absl/strings/ascii.h>

#include "kernels/reference/device.h"
#include "kernels/simd/device.h"

namespace samesum {

const std::vector<const Device*>& CpuDevices() {
  static const std::vector<const Device*> devices = [] {
    std::vector<const Device*> all = simd::SupportedDevices();
    all.push_back(&reference::TheDevice());
    return all;
  }();
  return devices;
}

absl::StatusOr<const Device*> FindCpuDevice(std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(std::string(name));
  std::string present;
  for (const Device* device : CpuDevices()) {
    if (wanted.empty() || device->name() == wanted) return device;
    present += (present.empty() ? "" : ", ") + device->name();
  }
  return Invalid("instruction set %s is not available; this processor has %s", Quoted(name),
                 present);
}

}  // namespace samesum
