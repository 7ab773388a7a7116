#ifndef SAMESUM_MODEL_TRAIN_DEVICE_ROOM_H_
#define SAMESUM_MODEL_TRAIN_DEVICE_ROOM_H_

#include <absl/status/statusor.h>

#include <cstdint>
#include <string_view>

#include "kernels/device.h"

namespace samesum {

// The memory that a device has for a new replica.
class DeviceRoom {
 public:
  // As it is now. `device` must outlive the result.
  static absl::StatusOr<DeviceRoom> Of(const Device& device);

  bool Fits(double bytes) const { return bytes <= static_cast<double>(bytes_); }

  // An error gives both figures. That of a GPU is a ResourceExhausted, since other jobs' replicas
  // may be dropped to make room.
  absl::Status CheckStep(double bytes) const;
  // The same for the weights and what goes with them, before any of that is allocated.
  absl::Status CheckState(double bytes) const;

 private:
  DeviceRoom(const Device& device, int64_t bytes) : device_(&device), bytes_(bytes) {}

  absl::Status CheckOnGpu(double bytes, std::string_view what) const;

  const Device* device_;
  int64_t bytes_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_DEVICE_ROOM_H_
