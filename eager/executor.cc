#include "eager/executor.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "kernels/float_mode.h"
#include "ops/selftest.h"

namespace samesum::eager {

absl::StatusOr<std::unique_ptr<Executor>> Executor::Open(const Device& device,
                                                         ParallelRegion parallel) {
  ASSIGN_OR_RETURN(const std::vector<KernelCheck> checks, CheckKernels(device));
  RETURN_IF_ERROR(VerdictOn(checks, device));
  std::unique_ptr<Executor> executor(new Executor(device, parallel));
  if (Gpu* const gpu = device.place().gpu) {
    ASSIGN_OR_RETURN(executor->event_, gpu->NewEvent(Gpu::Timing::kNone));
  }
  return executor;
}

absl::Status Executor::Run(Resources resources, absl::FunctionRef<absl::Status()> work) {
  const std::scoped_lock lock(mutex_);
  const FloatMode mode;
  const auto [gpu, own] = device_.place();
  threads_ = gpu == nullptr && parallel_ != nullptr ? resources.threads : 1;
  if (gpu == nullptr) return work();
  RETURN_IF_ERROR(Follow(own, resources.stream));
  absl::Status status = work();
  status.Update(Follow(resources.stream, own));
  status.Update(device_.TakeFailure());
  return status;
}

absl::Status Executor::Follow(GpuStream follower, GpuStream leader) const {
  Gpu& gpu = *device_.place().gpu;
  RETURN_IF_ERROR(gpu.Record(leader, event_));
  return gpu.Follow(follower, event_);
}

int Executor::SharesFor(int64_t cost) const {
  constexpr int64_t kLeastShare = 1 << 12;
  return static_cast<int>(std::clamp<int64_t>(cost / kLeastShare, 1, threads_));
}

void Executor::InShares(int64_t cost, absl::FunctionRef<void(Share)> work) const {
  // OpenMP may give fewer threads than it is asked for, so each takes shares until none is left.
  struct Job {
    absl::FunctionRef<void(Share)> work;
    int shares;
    std::atomic<int> next = 0;
  } job{work, SharesFor(cost)};
  if (job.shares == 1) return work(Share());
  const auto serve = [](void* data) {
    Job& job = *static_cast<Job*>(data);
    const FloatMode mode;
    for (int share = job.next++; share < job.shares; share = job.next++)
      job.work({share, job.shares});
  };
  // With another number of threads than the framework's, libgomp would end some and start them
  // anew.
  parallel_(serve, &job, threads_, 0);
}

absl::StatusOr<void*> Executor::Scratch(int64_t bytes) {
  if (const int64_t floats = CeilDiv(bytes, sizeof(float)); floats > scratch_floats_) {
    RETURN_IF_ERROR(device_.Wait());
    ASSIGN_OR_RETURN(scratch_, device_.Allocate(floats));
    scratch_floats_ = floats;
  }
  return scratch_.get();
}

absl::StatusOr<ops::ProductState*> Executor::ProductsOf(const LinearLayer& layer,
                                                        ops::Precision precision) {
  const auto& [h, w, ins, outs] = layer.window;
  const LayerKey key{h.in,
                     h.out,
                     h.size,
                     h.stride,
                     h.pad,
                     w.in,
                     w.out,
                     w.size,
                     w.stride,
                     w.pad,
                     ins,
                     outs,
                     layer.transposed ? 1 : 0,
                     layer.input_gradient ? 1 : 0,
                     static_cast<int64_t>(precision)};
  if (const auto found = layers_.find(key); found != layers_.end()) return found->second.get();
  // Each has room for its weights. Images of ever new sizes must not add more without end.
  constexpr int64_t kMostWeights = int64_t{1} << 28;
  constexpr size_t kMostLayers = 1024;
  if (layer_weights_ > kMostWeights || layers_.size() == kMostLayers) {
    RETURN_IF_ERROR(device_.Wait());
    layers_.clear();
    layer_weights_ = 0;
  }
  ASSIGN_OR_RETURN(auto products, ops::PrepareProducts(device_, layer, precision));
  layer_weights_ += layer.window.weight_size();
  return (layers_[key] = std::move(products)).get();
}

}  // namespace samesum::eager
