#include "kernels/cuda/device.h"

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/block16.h"
#include "kernels/cuda/linear.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/updater.h"

namespace samesum::cuda {
namespace {

class GpuDevice final : public Device {
 public:
  GpuDevice(std::unique_ptr<Queue> queue, int64_t most_packed)
      : queue_(std::move(queue)), most_packed_(most_packed) {
    XXH3_generateSecret_fromSeed(secret_.words, 0);
  }

  std::string name() const override { return "cuda"; }
  Target target() const override { return Target::kCuda; }

  void LaunchOnGpu(const char* name, int64_t blocks,
                   std::span<const std::byte> arguments) const override {
    const Queue::Lock lock(queue_->mutex());
    const absl::StatusOr<Function> function = gpu().FunctionNamed(name);
    function.ok() ? queue_->Launch(*function, blocks, arguments) : queue_->Note(function.status());
  }

  void CountHolds(int change) const override { Locked(&Queue::CountHolds, change); }
  void Submit() const override { Locked(&Queue::Submit); }
  GpuStream Fork() const override { return Locked(&Queue::Fork); }
  void Join() const override { Locked(&Queue::Join); }
  void ReadClock(double* host_seconds) const override { Locked(&Queue::ReadClock, host_seconds); }

  // The next Wait deals with work that fails or hangs.
  void WhileBusy(absl::FunctionRef<bool()> done) const override {
    gpu()
        .Await(queue_->stream(), std::chrono::seconds(30),
               [&] { return done() ? absl::CancelledError() : absl::OkStatus(); })
        .IgnoreError();
  }

  Place place() const override { return {&gpu(), queue_->stream()}; }

  // A GPU wants large passes. One may take 32 times this.
  int64_t working_set_bytes() const override { return gpu().facts().memory_bytes / 128; }

  absl::StatusOr<DeviceArray> Allocate(int64_t n) const override {
    const int64_t bytes = n * int64_t{sizeof(float)};
    ASSIGN_OR_RETURN(const GpuMemory memory, gpu().Allocate(bytes));
    RETURN_IF_ERROR(gpu().Clear(queue_->stream(), memory.get(), bytes));
    return DeviceArray(memory, reinterpret_cast<float*>(memory.get()));
  }

  absl::Status Wait() const override { return Locked(&Queue::Wait); }
  absl::Status TakeFailure() const override { return Locked(&Queue::TakeFailure); }

  void Upload(int64_t n, float* x, absl::FunctionRef<void(float*)> fill) const override {
    Locked(&Queue::Upload, n, x, fill, /*ahead=*/false);
  }

  void UploadAhead(int64_t n, float* x, absl::FunctionRef<void(float*)> fill) const override {
    Locked(&Queue::Upload, n, x, fill, /*ahead=*/true);
  }

  void Download(int64_t n, const float* x, float* host) const override {
    const Queue::Lock lock(queue_->mutex());
    queue_->Download(n, x, host);
    queue_->Drain();
  }

  void QueueDownload(int64_t n, const float* x, float* host) const override {
    Locked(&Queue::Download, n, x, host);
  }

  void Copy(int64_t n, const float* x, float* y) const override {
    Locked(&Queue::Copy, y, x, n * int64_t{sizeof(float)});
  }

  void Tree(int64_t n, const float* x, float* sum) const override { TreeOfLines(1, n, x, sum); }

  // A few long lines are cut into subtrees, so that they fill the GPU, and a second pass adds
  // those.
  void TreeOfLines(int64_t lines, int64_t n, const float* x, float* sums) const override {
    if (lines == 0) return;
    const Queue::Lock lock(queue_->mutex());
    const int64_t wanted = CeilDiv(16 * gpu().facts().multiprocessors, lines);
    const auto part = static_cast<int64_t>(
        std::bit_ceil<uint64_t>(std::max<int64_t>(CeilDiv(n, wanted), kBlockElements)));
    const int64_t parts = CeilDiv(n, part);
    queue_->Launch(kernel::kSumLines, lines * parts,
                   {n, x, parts > 1 ? queue_->scratch() : sums, part});
    if (parts > 1)
      queue_->Launch(kernel::kSumLines, lines, {parts, queue_->scratch(), sums, parts});
  }

  void Fold(std::span<const Addend> addends, Range elements, float* sum) const override {
    const Queue::Lock lock(queue_->mutex());
    terms_.clear();
    for (const auto& [values, merges] : addends) {
      terms_.push_back({reinterpret_cast<const std::byte*>(values + elements.begin), true, merges});
    }
    queue_->Note(
        Context::PlanFold(DataType::kFloat32, Op::kSum, terms_, elements.size(), 0,
                          reinterpret_cast<std::byte*>(sum + elements.begin),
                          reinterpret_cast<std::byte*>(queue_->scratch()),
                          [&](auto kernel, int64_t blocks, const FoldArguments& arguments) {
                            queue_->Launch(kernel, blocks, arguments);
                            return absl::OkStatus();
                          }));
  }

  absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                        bool /*input_gradient*/) const override {
    return PrepareContractions(*queue_, window);
  }

  std::vector<block16::Route> Block16Routes() const override {
    return PackedRoutes(*queue_, most_packed_);
  }

  void Divide(int64_t n, float divisor, float* x) const override {
    Launch(kernel::kDivide, CeilDiv(n, kBlockElements), {n, x, divisor});
  }

  void Multiply(int64_t n, float factor, float* x) const override {
    Launch(kernel::kMultiply, CeilDiv(n, kBlockElements), {n, x, factor});
  }

  absl::StatusOr<std::unique_ptr<Updater>> NewUpdater(std::vector<UpdatedArray> arrays,
                                                      Team& /*team*/) const override {
    return NewGpuUpdater(*this, *queue_, secret_, std::move(arrays));
  }

  void Check(int64_t n, float* x, NonFinite& host_counts) const override {
    const Queue::Lock lock(queue_->mutex());
    queue_->Launch(kernel::kCheck, CeilDiv(n, kBlockElements),
                   {n, x, queue_->CountsFor(host_counts)});
  }

  void DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const override {
    const Queue::Lock lock(queue_->mutex());
    const int64_t blocks = CeilDiv(n, kDigestBlock);
    queue_->Launch(kernel::kDigest, CeilDiv(blocks * kWarp, kThreads),
                   {n, x, queue_->ResultsFor(host_digests, blocks), secret_});
  }

  void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                    PhiloxBlock* blocks) const override {
    Launch(kernel::kRandomBlocks, CeilDiv(n, kThreads),
           {.address = address, .first = first, .n = n, .blocks = blocks});
  }

 private:
  Context& gpu() const { return queue_->gpu(); }

  template <typename Result, typename... Parameters>
  Result Locked(Result (Queue::*method)(Parameters...),
                std::type_identity_t<Parameters>... arguments) const {
    const Queue::Lock lock(queue_->mutex());
    return (*queue_.*method)(arguments...);
  }

  template <typename Arguments>
  void Launch(Kernel<Arguments> kernel, int64_t blocks,
              const std::type_identity_t<Arguments>& arguments) const {
    const Queue::Lock lock(queue_->mutex());
    queue_->Launch(kernel, blocks, arguments);
  }

  const std::unique_ptr<Queue> queue_;
  const int64_t most_packed_;
  Secret secret_{};
  mutable std::vector<Term> terms_;  // Guarded by the queue's mutex.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> NewDevice(Context& gpu, int64_t most_packed) {
  ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, Queue::Create(gpu));
  return std::make_unique<GpuDevice>(std::move(queue), most_packed);
}

}  // namespace samesum::cuda
