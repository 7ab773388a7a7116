// The emulated driver's CUDA graphs. It knows only those whose nodes form one line. Like the real
// one, it copies what a node is given, and keeps a launchable graph apart from the one it came
// from.

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

#include "tests/emulation/driver.h"
#include "tests/emulation/grid.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUgraphNode_st {
  const CUgraphNode_st* original;
  CUfunction function;  // Null unless it is a kernel.
  std::function<CUresult(CUstream)> start;
};

struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};

struct CUgraphExec_st {
  int gpu;
  std::deque<CUgraphNode_st> nodes;
};

namespace emulation {
namespace {

CUresult AddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                 CUgraphNode_st added) {
  if (graph->nodes.empty() ? count != 0 : count != 1 || *before != &graph->nodes.back())
    Misuse("a node of a graph does not follow the one before it");
  *node = &graph->nodes.emplace_back(std::move(added));
  (*node)->original = *node;
  return CUDA_SUCCESS;
}

std::function<CUresult(CUstream)> LaunchOf(const CUDA_KERNEL_NODE_PARAMS& kernel) {
  const auto* const first = static_cast<const std::byte*>(kernel.kernelParams[0]);
  return [kernel, arguments = std::vector(first, first + ArgumentBytesOf(kernel.func))](
             CUstream stream) mutable {
    void* slot = arguments.data();
    Count(&Tally::graph_kernels, 1);
    return cuLaunchKernel(kernel.func, kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ,
                          kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ,
                          kernel.sharedMemBytes, stream, &slot, kernel.extra);
  };
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

CUresult cuGraphCreate(CUgraph* graph, unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  *graph = new CUgraph_st;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  return AddNode(node, graph, before, count,
                 {.function = kernel->func, .start = LaunchOf(*kernel)});
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              size_t count, const CUDA_MEMCPY3D* copy, CUcontext context) {
  if (context == nullptr || copy->srcMemoryType != CU_MEMORYTYPE_UNIFIED ||
      copy->dstMemoryType != CU_MEMORYTYPE_UNIFIED || copy->Height != 1 || copy->Depth != 1 ||
      copy->WidthInBytes == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return AddNode(node, graph, before, count, {.start = [copy = *copy](CUstream stream) {
                   return cuMemcpyAsync(copy.dstDevice, copy.srcDevice, copy.WidthInBytes, stream);
                 }});
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                                   size_t count, CUevent event) {
  return AddNode(node, graph, before, count,
                 {.start = [event](CUstream stream) { return cuEventRecord(event, stream); }});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* launchable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  if (CurrentGpu() < 0) Misuse("a call without a current context");
  *launchable = new CUgraphExec_st{CurrentGpu(), graph->nodes};
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec launchable) {
  delete launchable;
  return CUDA_SUCCESS;
}

// `node` is read, as the real driver does, so that a sanitizer sees if its graph is gone.
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec launchable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* kernel) {
  const auto own = std::ranges::find(launchable->nodes, node->original, &CUgraphNode_st::original);
  if (own == launchable->nodes.end() || own->function != kernel->func)
    return CUDA_ERROR_INVALID_VALUE;
  own->start = LaunchOf(*kernel);
  Count(&Tally::changed_kernels, 1);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec launchable, CUstream stream) {
  if (launchable->gpu != CurrentGpu()) return CUDA_ERROR_INVALID_VALUE;
  Count(&Tally::graph_launches, 1);
  for (const CUgraphNode_st& node : launchable->nodes) {
    if (const CUresult result = node.start(stream); result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace emulation
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
