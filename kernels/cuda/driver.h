// CUDA's driver API, found at run time. Linking it would stop the program on a machine without it.

#ifndef SAMESUM_KERNELS_CUDA_DRIVER_H_
#define SAMESUM_KERNELS_CUDA_DRIVER_H_

#include <absl/status/statusor.h>
#include <cuda.h>

#include <string>

namespace samesum::cuda {

#define SAMESUM_DRIVER_FUNCTIONS(X) \
  X(cuCtxPopCurrent)                \
  X(cuCtxPushCurrent)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetAttribute)           \
  X(cuDeviceGetCount)               \
  X(cuDeviceGetName)                \
  X(cuDeviceGetUuid)                \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuDeviceTotalMem)               \
  X(cuDriverGetVersion)             \
  X(cuEventCreate)                  \
  X(cuEventDestroy)                 \
  X(cuEventElapsedTime)             \
  X(cuEventQuery)                   \
  X(cuEventRecord)                  \
  X(cuGetErrorString)               \
  X(cuGraphAddEventRecordNode)      \
  X(cuGraphAddKernelNode)           \
  X(cuGraphAddMemcpyNode)           \
  X(cuGraphCreate)                  \
  X(cuGraphDestroy)                 \
  X(cuGraphExecDestroy)             \
  X(cuGraphExecKernelNodeSetParams) \
  X(cuGraphInstantiateWithFlags)    \
  X(cuGraphLaunch)                  \
  X(cuInit)                         \
  X(cuLaunchHostFunc)               \
  X(cuLaunchKernel)                 \
  X(cuMemAlloc)                     \
  X(cuMemFree)                      \
  X(cuMemFreeHost)                  \
  X(cuMemGetInfo)                   \
  X(cuMemHostAlloc)                 \
  X(cuMemcpyAsync)                  \
  X(cuMemsetD8Async)                \
  X(cuModuleGetFunction)            \
  X(cuModuleLoadData)               \
  X(cuPointerGetAttribute)          \
  X(cuStreamCreate)                 \
  X(cuStreamIsCapturing)            \
  X(cuStreamQuery)                  \
  X(cuStreamWaitEvent)              \
  X(cuStreamWriteValue32)

struct Driver {
  // Loads and starts it, once. The error says what is missing.
  static absl::StatusOr<const Driver*> Get();

  // Such as "out of memory (CUDA error 2)".
  std::string TextOf(CUresult result) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SAMESUM_POINTER(name) decltype(&::name) name;
  SAMESUM_DRIVER_FUNCTIONS(SAMESUM_POINTER)
#undef SAMESUM_POINTER
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_DRIVER_H_
