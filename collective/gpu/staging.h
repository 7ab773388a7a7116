#ifndef SAMESUM_COLLECTIVE_GPU_STAGING_H_
#define SAMESUM_COLLECTIVE_GPU_STAGING_H_

#include <vector>

#include "collective/arguments.h"
#include "collective/engine.h"
#include "kernels/gpu.h"

namespace samesum::collective {

// The pinned memory through which a GPU's buffers pass, one call after the other.
class Staging {
 public:
  // Where one call's buffers lie on the host.
  struct Places {
    // These only put work on the stream.
    absl::Status CopyIn(Gpu& gpu, GpuStream stream, const Buffers& buffers) const;
    absl::Status CopyOut(Gpu& gpu, GpuStream stream, const Buffers& buffers) const;

    Extents extents;
    std::vector<const void*> inputs;
    void* output = nullptr;
  };

  // While it is busy nothing is freed: calls may still need it, and freeing waits for the GPU.
  enum class Use : uint8_t { kIdle, kBusy };

  absl::Status Reserve(Gpu& gpu, const Buffers& buffers, Extents extents, Use use);
  // After Reserve.
  Places PlacesFor(const Buffers& buffers, Extents extents) const;

 private:
  std::vector<GpuMemory> blocks_;  // The last is the largest, and the one for new calls.
  int64_t bytes_ = -1;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_STAGING_H_
