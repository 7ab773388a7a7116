#ifndef SAMESUM_KERNELS_CUDA_QUEUE_H_
#define SAMESUM_KERNELS_CUDA_QUEUE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/graphs.h"

namespace samesum::cuda {

// A device's streams, and the memory that its work passes through. After its first few rounds of
// work and Wait, it allocates nothing. Hold a Lock to use it.
class Queue {
 public:
  using Lock = std::lock_guard<std::mutex>;

  static absl::StatusOr<std::unique_ptr<Queue>> Create(Context& gpu);

  std::mutex& mutex() { return mutex_; }
  Context& gpu() const { return gpu_; }
  GpuStream stream() const { return stream_; }

  // For the kernels of one call.
  float* scratch() const { return reinterpret_cast<float*>(scratch_.get()); }
  int64_t scratch_floats() const { return scratch_floats_; }

  // Keeps the first failure for Wait.
  void Note(const absl::Status& status) { failure_.Update(status); }

  template <typename Arguments>
  void Launch(Kernel<Arguments> kernel, int64_t blocks, std::type_identity_t<Arguments> arguments) {
    Launch(gpu_.FunctionOf(kernel), blocks, BytesOfArguments(arguments));
  }
  void Launch(const Function& function, int64_t blocks, std::span<const std::byte> arguments);

  // See Device.
  void CountHolds(int change) { holds_ += change; }
  void Submit();
  GpuStream Fork();
  void Join();
  void ReadClock(double* host_seconds);
  void Copy(void* to, const void* from, int64_t bytes);
  void Upload(int64_t n, float* x, absl::FunctionRef<void(float*)> fill, bool ahead);
  // The values are in `host` after the next Drain.
  void Download(int64_t n, const float* x, float* host);
  // Waits for all work, and keeps a failure for Wait.
  void Drain();
  absl::Status Wait();
  absl::Status TakeFailure() { return std::exchange(failure_, gpu_.health()); }

  // Where a kernel can write `n` results that Wait then copies to `host`.
  template <typename T>
  T* ResultsFor(T* host, int64_t n) {
    return reinterpret_cast<T*>(Expect({.to = host, .bytes = n * int64_t{sizeof(T)}}));
  }
  // Counts from zero, which Wait adds to `host`.
  NonFinite* CountsFor(NonFinite& host);

 private:
  struct Block {
    GpuMemory memory;
    int64_t size = 0;
    int64_t used = 0;
  };

  struct Delivery {
    const std::byte* from = nullptr;
    void* to = nullptr;
    int64_t bytes = 0;
    bool counts = false;
  };

  // A stream beside the main one.
  struct Side {
    GpuStream stream = nullptr;
    GpuEvent event;
    bool joined = true;  // Whether the main stream waits for all of its work.
  };

  struct Reading {
    GpuEvent event;
    double* host_seconds = nullptr;
  };

  explicit Queue(Context& gpu) : gpu_(gpu) {}

  void SubmitUnlessHeld();
  void JoinSide(Side& side);
  void Deliver();

  // Pinned memory until the streams are next empty. Null after a failure.
  std::byte* Borrow(int64_t bytes);
  std::byte* Expect(Delivery delivery);

  Context& gpu_;
  std::mutex mutex_;
  GpuStream stream_ = nullptr;
  Side ahead_;  // For uploads.
  Side forked_;
  int holds_ = 0;
  WorkList held_;
  Graphs graphs_{gpu_};
  std::vector<Reading> readings_;
  size_t readings_taken_ = 0;
  GpuMemory scratch_;
  int64_t scratch_floats_ = 0;
  std::vector<Block> pinned_;
  std::vector<Delivery> deliveries_;
  absl::Status failure_;
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_QUEUE_H_
