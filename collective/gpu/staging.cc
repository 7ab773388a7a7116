#include "collective/gpu/staging.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace samesum::collective {
namespace {

int64_t RoomForInput(Extents extents) { return RoundUp(extents.sent, 64); }

}  // namespace

absl::Status Staging::Places::CopyIn(Gpu& gpu, GpuStream stream, const Buffers& buffers) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(
        gpu.Copy(stream, const_cast<void*>(inputs[i]), buffers.inputs[i], extents.sent));
  }
  return absl::OkStatus();
}

absl::Status Staging::Places::CopyOut(Gpu& gpu, GpuStream stream, const Buffers& buffers) const {
  return gpu.Copy(stream, buffers.output, output, extents.received);
}

absl::Status Staging::Reserve(Gpu& gpu, const Buffers& buffers, Extents extents, Use use) {
  int64_t bytes = RoomForInput(extents) * std::ssize(buffers.inputs) + extents.received;
  if (bytes <= bytes_) return absl::OkStatus();
  if (use == Use::kIdle) {
    blocks_.clear();
    bytes_ = -1;
  }
  bytes = std::max(bytes, 2 * bytes_);  // So the blocks that are kept add up to less than this one.
  ASSIGN_OR_RETURN(GpuMemory block, gpu.AllocatePinned(bytes));
  blocks_.push_back(std::move(block));
  bytes_ = bytes;
  return absl::OkStatus();
}

Staging::Places Staging::PlacesFor(const Buffers& buffers, Extents extents) const {
  Places places{extents, std::vector<const void*>(buffers.inputs.size())};
  std::byte* next = blocks_.back().get();
  for (const void*& input : places.inputs)
    input = std::exchange(next, next + RoomForInput(extents));
  places.output = next;
  return places;
}

}  // namespace samesum::collective
