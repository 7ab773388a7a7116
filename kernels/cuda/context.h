#ifndef SAMESUM_KERNELS_CUDA_CONTEXT_H_
#define SAMESUM_KERNELS_CUDA_CONTEXT_H_

#include <cuda.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string_view>
#include <type_traits>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/kernel_list.h"
#include "kernels/gpu.h"

namespace samesum::cuda {

// A kernel that is loaded.
struct Function {
  absl::Status CheckBlocks(int64_t blocks) const;

  CUfunction handle = nullptr;
  const char* name = nullptr;
  int threads = 0;
};

// The one Gpu there is, with what only the code in this folder needs. Every call to the driver goes
// through here.
class Context final : public Gpu {
 public:
  explicit Context(const Driver& driver) : driver_(driver) {}
  absl::Status Start(int index);

  const Facts& facts() const override { return facts_; }
  absl::StatusOr<const Device*> device() override;
  absl::StatusOr<GpuMemory> Allocate(int64_t bytes) override;
  absl::StatusOr<GpuMemory> AllocatePinned(int64_t bytes) override;
  bool Holds(const void* pointer) override;
  absl::StatusOr<MemoryUse> memory_use() override;
  absl::StatusOr<GpuStream> NewStream() override;
  absl::StatusOr<bool> IsCapturing(GpuStream stream) override;
  absl::StatusOr<GpuEvent> NewEvent(Timing timing) override;
  absl::Status Record(GpuStream stream, const GpuEvent& event) override;
  absl::Status Follow(GpuStream stream, const GpuEvent& event) override;
  absl::StatusOr<bool> HasPassed(const GpuEvent& event) override;
  absl::StatusOr<std::chrono::nanoseconds> Elapsed(const GpuEvent& from,
                                                   const GpuEvent& to) override;
  absl::Status Copy(GpuStream stream, void* to, const void* from, int64_t bytes) override;
  absl::Status Fold(GpuStream stream, DataType type, Op op, std::span<const Term> terms, int64_t n,
                    int64_t leaves, std::byte* out, std::byte* spare) override;
  absl::Status Write(GpuStream stream, uint32_t* pinned, uint32_t value) override;
  absl::Status RunOnHost(GpuStream stream, std::function<void()> work) override;
  absl::Status Await(GpuStream stream, std::chrono::milliseconds timeout,
                     absl::FunctionRef<absl::Status()> check) override;
  absl::Status AwaitEvent(const GpuEvent& event, std::chrono::milliseconds timeout,
                          absl::FunctionRef<absl::Status()> check) override;
  absl::Status WhileCurrent(absl::FunctionRef<absl::Status()> work) override;
  absl::Status health() const override;
  absl::Status Fail(const std::string& why) override;

  // The compute capability, such as 75 for 7.5.
  int capability() const { return capability_; }

  absl::Status Clear(GpuStream stream, void* memory, int64_t bytes);

  template <typename Arguments>
  Function FunctionOf(Kernel<Arguments> kernel) const {
    return {functions_[kernel.index], kKernelNames[kernel.index], kernel.threads};
  }
  // An operator's kernel, which is loaded when it is first asked for. A worker's self-test launches
  // all.
  absl::StatusOr<Function> FunctionNamed(const char* name);
  // `blocks` must have passed CheckBlocks.
  absl::Status Launch(GpuStream stream, const Function& function, int64_t blocks,
                      const void* arguments);

  // Calls `launch` for each kernel of a Fold.
  using FoldLaunch =
      absl::FunctionRef<absl::Status(Kernel<FoldArguments>, int64_t blocks, const FoldArguments&)>;
  static absl::Status PlanFold(DataType type, Op op, std::span<const Term> terms, int64_t n,
                               int64_t leaves, std::byte* out, std::byte* spare, FoldLaunch launch);

  // How often memory has been freed.
  int64_t frees() const { return frees_; }

  const Driver& driver() const { return driver_; }
  CUcontext handle() const { return context_; }
  // Makes a call in this context. Only an error that CUDA keeps for good is the end of the GPU.
  absl::Status Call(const char* what, absl::FunctionRef<CUresult()> call);

 private:
  // `query` asks the driver whether a stream or an event is done.
  absl::StatusOr<bool> IsDone(absl::FunctionRef<CUresult()> query);
  absl::Status Poll(absl::FunctionRef<CUresult()> query, std::chrono::milliseconds timeout,
                    absl::FunctionRef<absl::Status()> check);

  const Driver& driver_;
  Facts facts_;
  int capability_ = 0;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  std::array<CUfunction, std::size(kKernelNames)> functions_{};

  std::mutex named_mutex_;
  std::map<std::string_view, CUfunction> named_;  // Guarded by named_mutex_.

  std::atomic<int64_t> frees_ = 0;
  std::atomic<bool> failed_ = false;
  std::once_flag failure_once_;
  absl::Status failure_;  // Set before failed_.

  std::mutex device_mutex_;
  std::unique_ptr<Device> device_;  // Guarded by device_mutex_.
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_CONTEXT_H_
