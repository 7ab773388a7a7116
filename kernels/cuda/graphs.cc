#include "kernels/cuda/graphs.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace samesum::cuda {
namespace {

using Item = WorkList::Item;

// The driver copies the arguments, through `slot`, during the call that takes the result.
CUDA_KERNEL_NODE_PARAMS KernelNode(const WorkList& work, const Item& item, void*& slot) {
  slot = const_cast<std::byte*>(work.ArgumentsOf(item).data());
  return {.func = item.function.handle,
          .gridDimX = static_cast<unsigned>(item.blocks),
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = static_cast<unsigned>(item.function.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = &slot};
}

CUDA_MEMCPY3D CopyNode(const Item& item) {
  return {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
          .srcDevice = reinterpret_cast<uintptr_t>(item.from),
          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
          .dstDevice = reinterpret_cast<uintptr_t>(item.to),
          .WidthInBytes = static_cast<size_t>(item.bytes),
          .Height = 1,
          .Depth = 1};
}

}  // namespace

absl::Status Graphs::Build(const WorkList& work, Known& known) {
  constexpr const char* kWhat = "making a graph";
  const Driver& driver = gpu_.driver();
  CUgraph graph = nullptr;
  RETURN_IF_ERROR(gpu_.Call(kWhat, [&] { return driver.cuGraphCreate(&graph, 0); }));
  known.graph.reset(graph, [&gpu = gpu_](CUgraph old) {
    gpu.Call("freeing a graph", [&] { return gpu.driver().cuGraphDestroy(old); }).IgnoreError();
  });
  for (const Item& item : work.items()) {
    const size_t follows = known.nodes.empty() ? 0 : 1;
    const CUgraphNode* const before = follows > 0 ? &known.nodes.back() : nullptr;
    CUgraphNode node = nullptr;
    RETURN_IF_ERROR(gpu_.Call(kWhat, [&] {
      if (item.kind == Item::kEvent)
        return driver.cuGraphAddEventRecordNode(&node, graph, before, follows, item.event.get());
      if (item.kind == Item::kCopy) {
        const CUDA_MEMCPY3D copy = CopyNode(item);
        return driver.cuGraphAddMemcpyNode(&node, graph, before, follows, &copy, gpu_.handle());
      }
      void* slot = nullptr;
      const CUDA_KERNEL_NODE_PARAMS kernel = KernelNode(work, item, slot);
      return driver.cuGraphAddKernelNode(&node, graph, before, follows, &kernel);
    }));
    known.nodes.push_back(node);
  }
  CUgraphExec launchable = nullptr;
  RETURN_IF_ERROR(
      gpu_.Call(kWhat, [&] { return driver.cuGraphInstantiateWithFlags(&launchable, graph, 0); }));
  // One that is running is freed when it ends.
  known.launchable.reset(launchable, [&gpu = gpu_](CUgraphExec old) {
    gpu.Call("freeing a graph", [&] { return gpu.driver().cuGraphExecDestroy(old); }).IgnoreError();
  });
  return absl::OkStatus();
}

// It leaves alone the launches that are under way.
absl::Status Graphs::Change(const WorkList& work, Known& known) {
  for (size_t i = 0; i < known.nodes.size(); ++i) {
    if (!work.Differs(i, known.work)) continue;
    void* slot = nullptr;
    const CUDA_KERNEL_NODE_PARAMS kernel = KernelNode(work, work.items()[i], slot);
    RETURN_IF_ERROR(gpu_.Call("changing a graph", [&] {
      return gpu_.driver().cuGraphExecKernelNodeSetParams(known.launchable.get(), known.nodes[i],
                                                          &kernel);
    }));
  }
  return absl::OkStatus();
}

void Graphs::Remember(const WorkList& work) {
  // Enough for the layers of a deep model, one by one, with and without their audits.
  constexpr size_t kMostLists = 1024;
  constexpr int64_t kMostItems = 64 << 10;
  known_.push_front({work});
  items_ += std::ssize(work.items());
  while (known_.size() > kMostLists || (items_ > kMostItems && known_.size() > 2)) {
    items_ -= std::ssize(known_.back().work.items());
    known_.pop_back();
  }
}

absl::Status Graphs::Start(const WorkList& work, GpuStream stream) {
  const int64_t size = std::ssize(work.items());
  if (size < 2) return work.Start(gpu_, stream);
  // A copy in a graph is tied to its memory, and not only to an address that may come again.
  if (const int64_t frees = gpu_.frees(); std::exchange(frees_, frees) != frees) {
    known_.clear();
    items_ = 0;
  }

  // Setting a kernel anew costs about as much as launching it. So a list that differs in more, as a
  // like layer's does, is better off with a graph of its own.
  int64_t most = CeilDiv(size, 4);
  auto best = known_.end();
  for (auto each = known_.begin(); each != known_.end() && most >= 0; ++each) {
    if (const std::optional<int64_t> changes = work.ChangesFrom(each->work, most)) {
      best = each;
      most = *changes - 1;
    }
  }
  if (best == known_.end()) {
    Remember(work);
    return work.Start(gpu_, stream);
  }

  known_.splice(known_.begin(), known_, best);
  if (absl::Status ready = best->launchable ? Change(work, *best) : Build(work, *best);
      !ready.ok()) {
    *best = {work};
    // Graphs take some of the GPU's memory, and the work can do without.
    return absl::IsResourceExhausted(ready) ? work.Start(gpu_, stream) : ready;
  }
  best->work = work;
  return gpu_.Call("launching a graph",
                   [&] { return gpu_.driver().cuGraphLaunch(best->launchable.get(), stream); });
}

}  // namespace samesum::cuda
