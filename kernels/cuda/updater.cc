#include "kernels/cuda/updater.h"

#include <cstring>
#include <utility>

#include "base/status.h"

namespace samesum::cuda {
namespace {

class GpuUpdater final : public Updater {
 public:
  GpuUpdater(const Device& device, Queue& queue, const Secret& secret,
             std::vector<UpdatedArray> arrays)
      : device_(device), queue_(queue), arrays_(std::move(arrays)), arguments_{.secret = secret} {}

  absl::Status Start() {
    const std::vector<UpdatedBlock> blocks = BlocksOf(arrays_);
    blocks_ = std::ssize(blocks);
    ASSIGN_OR_RETURN(arguments_.arrays, Place(arrays_));
    ASSIGN_OR_RETURN(arguments_.blocks, Place(blocks));
    ASSIGN_OR_RETURN(arguments_.squares, Place(std::vector<double>(blocks_)));
    ASSIGN_OR_RETURN(clip_, Place(std::vector<float>(1)));
    return device_.Wait();
  }

  void SetTask(const UpdateTask& task) override {
    arguments_.task = task;
    arguments_.clip = task.clip_norm > 0 || task.clip != 1 ? clip_ : nullptr;
    if (task.clip != 1) device_.Upload(1, clip_, [&](float* host) { *host = task.clip; });
  }

  void Prepare(BlockFindings* host_findings, double* host_norm) override {
    if (blocks_ == 0) return;
    const Queue::Lock lock(queue_.mutex());
    const UpdateTask& task = arguments_.task;
    host_norm_ = host_norm;
    if (task.clip_norm > 0) {
      queue_.Launch(kernel::kSumSquares, blocks_, Unchanging(arguments_));
      queue_.Launch(
          kernel::kNorm, 1,
          {blocks_, arguments_.squares, task.clip_norm, queue_.ResultsFor(host_norm, 1), clip_});
    }
    UpdateArguments arguments = arguments_;
    arguments.findings = queue_.ResultsFor(host_findings, blocks_);
    queue_.Launch(kernel::kUpdate, blocks_, arguments);
  }

  void Repeat(Range blocks, const std::array<float*, kMaxSlots>& to, int64_t origin) override {
    if (blocks.empty()) return;
    UpdateArguments arguments = arguments_;
    arguments.first_block = blocks.begin;
    arguments.origin = origin;
    for (int slot = 0; slot < kMaxSlots; ++slot) arguments.task.slots[slot].after = to[slot];
    const Queue::Lock lock(queue_.mutex());
    queue_.Launch(kernel::kRepeatUpdate, blocks.size(), arguments);
  }

  void StoreGradients() override {
    UpdateTask& task = arguments_.task;
    if (task.clip_norm > 0) task.clip = ClipFactor(*host_norm_, task.clip_norm);
    StoreGradientsOf(device_, arrays_, task);
    arguments_.clip = nullptr;
  }

  void SumSquares(double* host_sums) override {
    if (blocks_ == 0) return;
    const Queue::Lock lock(queue_.mutex());
    UpdateArguments arguments = arguments_;
    arguments.squares = queue_.ResultsFor(host_sums, blocks_);
    queue_.Launch(kernel::kSumSquares, blocks_, arguments);
  }

 private:
  // Without the rule, which differs in each step, so that a graph can keep the launch as it is.
  static UpdateArguments Unchanging(UpdateArguments arguments) {
    arguments.task.rule = {};
    return arguments;
  }

  template <typename T>
  absl::StatusOr<T*> Place(const std::vector<T>& values) {
    if (values.empty()) return nullptr;
    const auto floats = static_cast<int64_t>(values.size() * sizeof(T) / sizeof(float));
    ASSIGN_OR_RETURN(const DeviceArray& memory, device_.Allocate(floats));
    memory_.push_back(memory);
    device_.Upload(floats, memory.get(),
                   [&](float* host) { std::memcpy(host, values.data(), floats * sizeof(float)); });
    return reinterpret_cast<T*>(memory.get());
  }

  const Device& device_;
  Queue& queue_;
  const std::vector<UpdatedArray> arrays_;
  std::vector<DeviceArray> memory_;
  int64_t blocks_ = 0;
  float* clip_ = nullptr;
  UpdateArguments arguments_;
  const double* host_norm_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Updater>> NewGpuUpdater(const Device& device, Queue& queue,
                                                       const Secret& secret,
                                                       std::vector<UpdatedArray> arrays) {
  auto updater = std::make_unique<GpuUpdater>(device, queue, secret, std::move(arrays));
  RETURN_IF_ERROR(updater->Start());
  return updater;
}

}  // namespace samesum::cuda
