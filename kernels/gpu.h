// NVIDIA GPUs. Nothing here needs CUDA's headers, and the driver is loaded at the first call, so
// the same program runs on a machine without one.

#ifndef SAMESUM_KERNELS_GPU_H_
#define SAMESUM_KERNELS_GPU_H_

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "kernels/device.h"
#include "kernels/reducer.h"
#include "samesum/types.h"

namespace samesum {

// The kernels count the pixels of one call, and the terms of a sum, in 32 bits, with room for
// padding.
inline constexpr int64_t kMostGpuIndices = 1 << 28;

using GpuMemory = std::shared_ptr<std::byte>;

// One GPU, in its primary context, which the CUDA runtime and so PyTorch and NCCL also use. It
// lives as long as the process. Thread-safe.
class Gpu {
 public:
  struct Facts {
    int index = 0;
    std::string name;
    std::array<char, 16> uuid{};
    int64_t memory_bytes = 0;
    int multiprocessors = 0;
  };

  // At least 1. The error, a FailedPrecondition, says what is missing.
  static absl::StatusOr<int> Count();
  static absl::StatusOr<Gpu*> Open(int index);

  virtual const Facts& facts() const = 0;

  // For models. The first call takes its working memory.
  virtual absl::StatusOr<const Device*> device() = 0;

  virtual absl::StatusOr<GpuMemory> Allocate(int64_t bytes) = 0;
  // Host memory that copies and kernels reach directly.
  virtual absl::StatusOr<GpuMemory> AllocatePinned(int64_t bytes) = 0;
  // Whether `pointer` is into memory of this GPU's.
  virtual bool Holds(const void* pointer) = 0;

  // These two only put work on the stream. Either side of a copy may be pinned.
  virtual absl::Status Copy(GpuStream stream, void* to, const void* from, int64_t bytes) = 0;
  // See Reducer::Fold. `spare` is GPU memory with room for a copy of `terms`.
  virtual absl::Status Fold(GpuStream stream, DataType type, Op op, std::span<const Term> terms,
                            int64_t n, int64_t leaves, std::byte* out, std::byte* spare) = 0;

  // Polls until the stream is empty, for at most `timeout`. Stops early if `check`, which is called
  // between polls, fails.
  virtual absl::Status Await(GpuStream stream, std::chrono::milliseconds timeout,
                             absl::FunctionRef<absl::Status()> check) = 0;

  // Runs `work` with this GPU as the thread's current one.
  virtual absl::Status WhileCurrent(absl::FunctionRef<absl::Status()> work) = 0;

  // After some errors only a new process can use the GPU again. The first is kept, as an
  // Unavailable, and all later work fails with it.
  virtual absl::Status health() const = 0;
  virtual absl::Status Fail(const std::string& why) = 0;

 protected:
  ~Gpu() = default;
};

// Fails once a device's GPU has.
inline absl::Status HealthOf(const Device& device) {
  return device.place().gpu != nullptr ? device.place().gpu->health() : absl::OkStatus();
}

// Such as "avx2", or "GPU 1 (NVIDIA H100)".
inline std::string DescribeDevice(const Device& device) {
  const Gpu* const gpu = device.place().gpu;
  if (gpu == nullptr) return device.name();
  return "GPU " + std::to_string(gpu->facts().index) + " (" + gpu->facts().name + ")";
}

}  // namespace samesum

#endif  // SAMESUM_KERNELS_GPU_H_
