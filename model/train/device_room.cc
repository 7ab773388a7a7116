#include "model/train/device_room.h"

#include <algorithm>

#include "base/machine.h"
#include "kernels/gpu.h"

namespace samesum {

absl::StatusOr<DeviceRoom> DeviceRoom::Of(const Device& device) {
  Gpu* const gpu = device.place().gpu;
  if (gpu == nullptr) return DeviceRoom(device, AllocatableMemory());
  ASSIGN_OR_RETURN(const Gpu::MemoryUse use, gpu->memory_use());
  // The driver rounds allocations up, and needs some memory for graphs.
  return DeviceRoom(device, std::max<int64_t>(use.free_bytes - use.total_bytes / 64, 0));
}

absl::Status DeviceRoom::CheckOnGpu(double bytes, std::string_view what) const {
  constexpr double kGiB = 1 << 30;
  if (Fits(bytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s would need %.2f GiB of memory, but %s has %.2f GiB to spare, of %.2f GiB",
      std::string(what), bytes / kGiB, DescribeDevice(*device_), static_cast<double>(bytes_) / kGiB,
      static_cast<double>(device_->place().gpu->facts().memory_bytes) / kGiB));
}

absl::Status DeviceRoom::CheckStep(double bytes) const {
  constexpr std::string_view kWhat = "grain: with this grain and these layers, a step";
  return device_->place().gpu == nullptr ? CheckFitsInMemory(bytes, kWhat)
                                         : CheckOnGpu(bytes, kWhat);
}

// A processor's pages cost nothing until they are touched, so CheckStep is soon enough for it.
absl::Status DeviceRoom::CheckState(double bytes) const {
  if (device_->place().gpu == nullptr) return absl::OkStatus();
  return CheckOnGpu(bytes, "the weights, their gradients and the optimizer's state alone");
}

}  // namespace samesum
