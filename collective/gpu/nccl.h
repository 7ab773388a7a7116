// NCCL, as a mover of bytes between GPUs. It is loaded at run time, and never asked to add.

#ifndef SAMESUM_COLLECTIVE_GPU_NCCL_H_
#define SAMESUM_COLLECTIVE_GPU_NCCL_H_

#include <absl/status/statusor.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/gpu.h"

namespace samesum::collective {

// One rank's non-blocking communicator. No call here waits: after each, poll Ready until it says
// true. Only then is the work on the stream, and may another call follow. One thread at a time
// makes them, and any other may call Failure and Abort meanwhile.
class Nccl {
 public:
  using Id = std::array<char, 128>;

  // On an idle GPU.
  static constexpr std::chrono::seconds kTimeToAbort{30};

  struct Transfer {
    int peer = 0;
    const std::byte* from = nullptr;  // To send, or
    std::byte* to = nullptr;          // to receive.
    int64_t bytes = 0;
  };

  // Such as 22809. The error says why NCCL cannot be used.
  static absl::StatusOr<int> Version();
  static absl::StatusOr<Id> NewId();
  static absl::StatusOr<std::unique_ptr<Nccl>> Start(Gpu& gpu, const Id& id, int rank, int size);

  // Aborts.
  virtual ~Nccl() = default;

  // Ends the work that is on streams. Every later call fails. It also waits for the kernels before
  // that work, and after `patience` gives up the GPU.
  virtual void Abort(std::chrono::milliseconds patience) = 0;
  // Ready's error. It does not wait for a thread that is in a call, and then knows of none.
  virtual absl::Status Failure() = 0;

  // Fails once the communicator has.
  virtual absl::StatusOr<bool> Ready() = 0;

  // As one group, since they depend on each other.
  virtual absl::Status Exchange(GpuStream stream, std::span<const Transfer> transfers) = 0;
  virtual absl::Status AllGather(GpuStream stream, const void* own, void* all, int64_t bytes) = 0;
  virtual absl::Status Broadcast(GpuStream stream, const void* from, void* to, int64_t bytes,
                                 int root) = 0;
};

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_GPU_NCCL_H_
