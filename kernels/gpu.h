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
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/device.h"
#include "kernels/reducer.h"
#include "samesum/types.h"

struct CUevent_st;  // NOLINT(readability-identifier-naming)

namespace samesum {

// The kernels count the pixels of one call, and the terms of a sum, in 32 bits, with room for
// padding.
inline constexpr int64_t kMostGpuIndices = 1 << 28;

using GpuMemory = std::shared_ptr<std::byte>;
// A place among a stream's work. One that was never recorded counts as passed.
using GpuEvent = std::shared_ptr<CUevent_st>;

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

  // Of all processes that use the GPU.
  struct MemoryUse {
    int64_t free_bytes = 0;
    int64_t total_bytes = 0;
  };

  // Only events with a clock can be given to Elapsed. The others are faster.
  enum class Timing : uint8_t { kNone, kClock };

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
  virtual absl::StatusOr<MemoryUse> memory_use() = 0;

  // It does not wait for the default stream, and lasts as long as the process.
  virtual absl::StatusOr<GpuStream> NewStream() = 0;
  // Whether its work goes into a CUDA graph, in place of being done.
  virtual absl::StatusOr<bool> IsCapturing(GpuStream stream) = 0;

  virtual absl::StatusOr<GpuEvent> NewEvent(Timing timing) = 0;
  // Moves the event to the present end of the stream.
  virtual absl::Status Record(GpuStream stream, const GpuEvent& event) = 0;
  // The stream's later work waits for the place where the event is now, which may be on another
  // GPU. The host does not wait.
  virtual absl::Status Follow(GpuStream stream, const GpuEvent& event) = 0;
  virtual absl::StatusOr<bool> HasPassed(const GpuEvent& event) = 0;
  // By the GPU's clock. Both must have passed.
  virtual absl::StatusOr<std::chrono::nanoseconds> Elapsed(const GpuEvent& from,
                                                           const GpuEvent& to) = 0;

  // These four only put work on the stream. Either side of a copy may be pinned.
  virtual absl::Status Copy(GpuStream stream, void* to, const void* from, int64_t bytes) = 0;
  // See Reducer::Fold. `spare` is GPU memory with room for a copy of `terms`.
  virtual absl::Status Fold(GpuStream stream, DataType type, Op op, std::span<const Term> terms,
                            int64_t n, int64_t leaves, std::byte* out, std::byte* spare) = 0;
  // Stores `value` in pinned memory, where the host sees it without a call to the driver.
  virtual absl::Status Write(GpuStream stream, uint32_t* pinned, uint32_t value) = 0;
  // The stream stands still while a thread of the driver runs `work`, which must not call CUDA. All
  // streams may share that thread. On a GPU that has failed, `work` is neither run nor destroyed.
  virtual absl::Status RunOnHost(GpuStream stream, std::function<void()> work) = 0;

  // Polls until the stream is empty, for at most `timeout`. Stops early if `check`, which is called
  // between polls, fails.
  virtual absl::Status Await(GpuStream stream, std::chrono::milliseconds timeout,
                             absl::FunctionRef<absl::Status()> check) = 0;
  // The same, until the event has passed.
  virtual absl::Status AwaitEvent(const GpuEvent& event, std::chrono::milliseconds timeout,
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
