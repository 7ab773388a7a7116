#include "kernels/cuda/context.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "base/status.h"
#include "kernels/cuda/device.h"

extern "C" const char samesum_cuda_image[];

namespace samesum {
namespace cuda {
namespace {

CUdeviceptr Address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// After these, every call fails until the process ends. By number, since older headers lack some.
bool IsPermanent(CUresult result) {
  constexpr int kCodes[] = {
      214, 220, 226,                                     // Memory or a link that is damaged.
      700, 702, 710, 714, 715, 716, 717, 718, 719, 721,  // A kernel that faulted.
      810, 911, 999,  // Ended by MPS, by another device, or for no known reason.
  };
  return std::ranges::count(kCodes, static_cast<int>(result)) > 0;
}

}  // namespace

absl::Status Context::Start(int index) {
  constexpr int kOldest = 75;
  facts_.index = index;
  CUdevice device = 0;
  CUuuid uuid{};
  char name[256] = {};
  size_t memory = 0;
  int major = 0;
  int minor = 0;
  const auto ask = [&](int& value, CUdevice_attribute attribute) {
    return driver_.cuDeviceGetAttribute(&value, attribute, device);
  };
  for (const CUresult result :
       {driver_.cuDeviceGet(&device, index), driver_.cuDeviceGetUuid(&uuid, device),
        driver_.cuDeviceGetName(name, sizeof name - 1, device),
        driver_.cuDeviceTotalMem(&memory, device),
        ask(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
        ask(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ask(facts_.multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        driver_.cuDevicePrimaryCtxRetain(&context_, device)}) {
    if (result == CUDA_SUCCESS) continue;
    return absl::UnavailableError(
        absl::StrFormat("GPU %d cannot be opened: %s", index, driver_.TextOf(result)));
  }
  facts_.name = name;
  facts_.memory_bytes = static_cast<int64_t>(memory);
  std::memcpy(facts_.uuid.data(), uuid.bytes, sizeof uuid.bytes);
  capability_ = 10 * major + minor;
  if (capability_ < kOldest) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "GPU %d (%s) has compute capability %d.%d; samesum needs 7.5", index, name, major, minor));
  }

  // All kernels now. Loading one later may wait for the GPU, which may be waiting for a peer.
  CUresult loaded = CUDA_SUCCESS;
  const absl::Status status = Call("loading the kernels", [&] {
    return loaded = driver_.cuModuleLoadData(&module_, samesum_cuda_image);
  });
  if (loaded == CUDA_ERROR_UNSUPPORTED_PTX_VERSION || loaded == CUDA_ERROR_NO_BINARY_FOR_GPU ||
      loaded == CUDA_ERROR_JIT_COMPILER_NOT_FOUND) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "this build has no machine code for GPU %d (%s), and the driver cannot compile its PTX: "
        "%s; install a driver for CUDA %d.%d, or build with -DSAMESUM_CUDA_ARCHITECTURES=%d%d",
        index, name, driver_.TextOf(loaded), CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10, major,
        minor));
  }
  RETURN_IF_ERROR(status);
  for (size_t i = 0; i < functions_.size(); ++i) {
    RETURN_IF_ERROR(Call(kKernelNames[i], [&] {
      return driver_.cuModuleGetFunction(&functions_[i], module_, kKernelNames[i]);
    }));
  }
  return absl::OkStatus();
}

absl::Status Context::health() const { return failed_ ? failure_ : absl::OkStatus(); }

absl::Status Context::Fail(const std::string& why) {
  std::call_once(failure_once_, [&] {
    failure_ = absl::UnavailableError(
        absl::StrFormat("GPU %d (%s) has failed: %s", facts_.index, facts_.name, why));
    failed_ = true;
  });
  return failure_;
}

absl::Status Context::WhileCurrent(absl::FunctionRef<absl::Status()> work) {
  if (const CUresult result = driver_.cuCtxPushCurrent(context_); result != CUDA_SUCCESS) {
    return Fail(driver_.TextOf(result));
  }
  absl::Status status = work();
  CUcontext popped = nullptr;
  driver_.cuCtxPopCurrent(&popped);
  return status;
}

absl::Status Context::Call(const char* what, absl::FunctionRef<CUresult()> call) {
  RETURN_IF_ERROR(health());
  return WhileCurrent([&] {
    const CUresult result = call();
    if (result == CUDA_SUCCESS) return absl::OkStatus();
    if (IsPermanent(result)) return Fail(what + (": " + driver_.TextOf(result)));
    if (result != CUDA_ERROR_OUT_OF_MEMORY) {
      return Invalid(
          "%s: GPU %d (%s) refuses: %s%s", what, facts_.index, facts_.name, driver_.TextOf(result),
          result == CUDA_ERROR_INVALID_HANDLE ? "; is the stream one of this GPU's?" : "");
    }
    return absl::ResourceExhaustedError(
        absl::StrFormat("%s: GPU %d (%s, %.1f GiB) is out of memory", what, facts_.index,
                        facts_.name, static_cast<double>(facts_.memory_bytes) / (1 << 30)));
  });
}

absl::StatusOr<const Device*> Context::device() {
  const std::lock_guard lock(device_mutex_);
  if (!device_) {
    ASSIGN_OR_RETURN(device_, NewDevice(*this));
  }
  return device_.get();
}

// Freeing waits for the GPU, so a failed one keeps its memory until the process ends.
absl::StatusOr<GpuMemory> Context::Allocate(int64_t bytes) {
  CUdeviceptr address = 0;
  RETURN_IF_ERROR(Call(absl::StrFormat("allocating %d bytes", bytes).c_str(),
                       [&] { return driver_.cuMemAlloc(&address, std::max<int64_t>(bytes, 1)); }));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return GpuMemory(reinterpret_cast<std::byte*>(address), [this](std::byte* memory) {
    ++frees_;
    Call("freeing memory", [&] { return driver_.cuMemFree(Address(memory)); }).IgnoreError();
  });
}

// With unified addresses, which every supported GPU has, kernels use the same pointer as the host.
absl::StatusOr<GpuMemory> Context::AllocatePinned(int64_t bytes) {
  void* address = nullptr;
  RETURN_IF_ERROR(Call(absl::StrFormat("pinning %d bytes of host memory", bytes).c_str(), [&] {
    return driver_.cuMemHostAlloc(&address, std::max<int64_t>(bytes, 1),
                                  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  }));
  return GpuMemory(static_cast<std::byte*>(address), [this](std::byte* memory) {
    ++frees_;
    Call("freeing pinned memory", [&] { return driver_.cuMemFreeHost(memory); }).IgnoreError();
  });
}

bool Context::Holds(const void* pointer) {
  unsigned type = 0;
  int owner = -1;
  WhileCurrent([&] {
    driver_.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, Address(pointer));
    driver_.cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, Address(pointer));
    return absl::OkStatus();
  }).IgnoreError();
  return type == CU_MEMORYTYPE_DEVICE && owner == facts_.index;
}

absl::StatusOr<Gpu::MemoryUse> Context::memory_use() {
  size_t free = 0;
  size_t total = 0;
  RETURN_IF_ERROR(
      Call("asking for the free memory", [&] { return driver_.cuMemGetInfo(&free, &total); }));
  return MemoryUse{static_cast<int64_t>(free), static_cast<int64_t>(total)};
}

absl::StatusOr<GpuStream> Context::NewStream() {
  GpuStream stream = nullptr;
  RETURN_IF_ERROR(Call("making a stream",
                       [&] { return driver_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING); }));
  return stream;
}

absl::StatusOr<bool> Context::IsCapturing(GpuStream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  RETURN_IF_ERROR(
      Call("examining a stream", [&] { return driver_.cuStreamIsCapturing(stream, &status); }));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

absl::StatusOr<GpuEvent> Context::NewEvent(Timing timing) {
  CUevent made = nullptr;
  RETURN_IF_ERROR(Call("making an event", [&] {
    return driver_.cuEventCreate(
        &made, timing == Timing::kClock ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
  }));
  return GpuEvent(made, [this](CUevent event) {
    Call("freeing an event", [&] { return driver_.cuEventDestroy(event); }).IgnoreError();
  });
}

absl::Status Context::Record(GpuStream stream, const GpuEvent& event) {
  return Call("recording an event", [&] { return driver_.cuEventRecord(event.get(), stream); });
}

absl::Status Context::Follow(GpuStream stream, const GpuEvent& event) {
  return Call("making a stream wait", [&] {
    return driver_.cuStreamWaitEvent(stream, event.get(), CU_EVENT_WAIT_DEFAULT);
  });
}

absl::StatusOr<bool> Context::HasPassed(const GpuEvent& event) {
  return IsDone([&] { return driver_.cuEventQuery(event.get()); });
}

absl::StatusOr<std::chrono::nanoseconds> Context::Elapsed(const GpuEvent& from,
                                                          const GpuEvent& to) {
  float milliseconds = 0;
  RETURN_IF_ERROR(Call("timing two events", [&] {
    return driver_.cuEventElapsedTime(&milliseconds, from.get(), to.get());
  }));
  return std::chrono::round<std::chrono::nanoseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

absl::Status Context::Write(GpuStream stream, uint32_t* pinned, uint32_t value) {
  return Call("writing a value", [&] {
    return driver_.cuStreamWriteValue32(stream, Address(pinned), value,
                                        CU_STREAM_WRITE_VALUE_DEFAULT);
  });
}

absl::Status Context::RunOnHost(GpuStream stream, std::function<void()> work) {
  using Work = std::function<void()>;
  auto* const owned = new Work(std::move(work));
  absl::Status status = Call("queueing a host function", [&] {
    return driver_.cuLaunchHostFunc(
        stream, [](void* data) { (*std::unique_ptr<Work>(static_cast<Work*>(data)))(); }, owned);
  });
  if (!status.ok()) delete owned;
  return status;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): the driver has it.
}

absl::Status Context::Copy(GpuStream stream, void* to, const void* from, int64_t bytes) {
  if (bytes == 0 || to == from) return absl::OkStatus();
  return Call("copying",
              [&] { return driver_.cuMemcpyAsync(Address(to), Address(from), bytes, stream); });
}

absl::Status Context::Clear(GpuStream stream, void* memory, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return Call("clearing",
              [&] { return driver_.cuMemsetD8Async(Address(memory), 0, bytes, stream); });
}

absl::Status Function::CheckBlocks(int64_t blocks) const {
  if (blocks <= INT32_MAX) return absl::OkStatus();
  return Invalid("kernel %s: %d blocks are more than a GPU takes; choose a smaller grain", name,
                 blocks);
}

absl::StatusOr<Function> Context::FunctionNamed(const char* name) {
  const std::lock_guard lock(named_mutex_);
  CUfunction& function = named_[name];
  if (function == nullptr) {
    RETURN_IF_ERROR(
        Call(name, [&] { return driver_.cuModuleGetFunction(&function, module_, name); }));
  }
  return Function{function, name, kThreads};
}

absl::Status Context::Launch(GpuStream stream, const Function& function, int64_t blocks,
                             const void* arguments) {
  if (blocks == 0) return absl::OkStatus();
  void* parameters[] = {const_cast<void*>(arguments)};
  return Call(function.name, [&] {
    return driver_.cuLaunchKernel(function.handle, static_cast<unsigned>(blocks), 1, 1,
                                  function.threads, 1, 1, 0, stream, parameters, nullptr);
  });
}

absl::Status Context::Fold(GpuStream stream, DataType type, Op op, std::span<const Term> terms,
                           int64_t n, int64_t leaves, std::byte* out, std::byte* spare) {
  return PlanFold(
      type, op, terms, n, leaves, out, spare,
      [&](Kernel<FoldArguments> kernel, int64_t blocks, const FoldArguments& arguments) {
        RETURN_IF_ERROR(FunctionOf(kernel).CheckBlocks(blocks));
        return Launch(stream, FunctionOf(kernel), blocks, &arguments);
      });
}

absl::Status Context::PlanFold(DataType type, Op op, std::span<const Term> terms, int64_t n,
                               int64_t leaves, std::byte* out, std::byte* spare,
                               FoldLaunch launch) {
  ASSIGN_OR_RETURN(const Reducer* const reducer, Reducer::Find(type, op));
  FoldArguments arguments{.type = type, .op = op, .n = n, .leaves = leaves, .out = out};
  const bool few = std::ssize(terms) <= kTermsInArguments;
  for (int at = 0; at < std::ssize(terms); at += kTermsInArguments) {
    arguments.count = std::min(kTermsInArguments, static_cast<int>(terms.size()) - at);
    std::copy_n(&terms[at], arguments.count, arguments.terms);
    if (few) break;
    arguments.stored = reinterpret_cast<Term*>(spare) + at;
    RETURN_IF_ERROR(launch(kernel::kStoreTerms, 1, arguments));
  }
  arguments.count = static_cast<int>(terms.size());
  arguments.stored = few ? nullptr : reinterpret_cast<Term*>(spare);

  if (reducer->wide_size > int{sizeof(double)}) {
    return launch(kernel::kFoldExactSum, CeilDiv(n, kThreads), arguments);
  }
  const bool plain = few && type == DataType::kFloat32 && op == Op::kSum &&
                     std::ranges::all_of(terms, [](const Term& term) {
                       return term.leaves == 1 && Address(term.data) % alignof(float) == 0;
                     });
  return launch(plain ? kernel::kFoldFloatSum : kernel::kFoldAny, CeilDiv(n, kBlockElements),
                arguments);
}

absl::Status Context::Await(GpuStream stream, std::chrono::milliseconds timeout,
                            absl::FunctionRef<absl::Status()> check) {
  return Poll([&] { return driver_.cuStreamQuery(stream); }, timeout, check);
}

absl::Status Context::AwaitEvent(const GpuEvent& event, std::chrono::milliseconds timeout,
                                 absl::FunctionRef<absl::Status()> check) {
  return Poll([&] { return driver_.cuEventQuery(event.get()); }, timeout, check);
}

absl::StatusOr<bool> Context::IsDone(absl::FunctionRef<CUresult()> query) {
  bool done = true;
  RETURN_IF_ERROR(Call("running the kernels", [&] {
    const CUresult result = query();
    done = result != CUDA_ERROR_NOT_READY;
    return done ? result : CUDA_SUCCESS;
  }));
  return done;
}

absl::Status Context::Poll(absl::FunctionRef<CUresult()> query, std::chrono::milliseconds timeout,
                           absl::FunctionRef<absl::Status()> check) {
  using std::chrono::microseconds;
  for (const auto start = std::chrono::steady_clock::now();;) {
    ASSIGN_OR_RETURN(const bool done, IsDone(query));
    if (done) return absl::OkStatus();
    RETURN_IF_ERROR(check());
    const auto waited = std::chrono::steady_clock::now() - start;
    if (std::chrono::duration_cast<std::chrono::milliseconds>(waited) >= timeout) {
      return absl::DeadlineExceededError(
          absl::StrFormat("GPU %d has not finished its work in %g s", facts_.index,
                          std::chrono::duration<double>(timeout).count()));
    }
    // A nap adds at most a thirtieth to the wait.
    if (waited < microseconds(3000)) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(
          std::min<std::chrono::nanoseconds>(waited / 64, microseconds(5000)));
    }
  }
}

}  // namespace cuda

absl::StatusOr<int> Gpu::Count() {
  ASSIGN_OR_RETURN(const cuda::Driver* const driver, cuda::Driver::Get());
  int count = 0;
  if (driver->cuDeviceGetCount(&count) == CUDA_SUCCESS && count > 0) return count;
  return absl::FailedPreconditionError("NVIDIA's driver sees no GPU");
}

absl::StatusOr<Gpu*> Gpu::Open(int index) {
  // Never destroyed: at exit, the driver may already be gone.
  static auto& mutex = *new std::mutex;
  static auto& opened = *new std::map<int, std::unique_ptr<cuda::Context>>;
  ASSIGN_OR_RETURN(const int count, Count());
  if (index < 0 || index >= count) {
    return Invalid("there is no GPU %d; this process sees %d, numbered from 0", index, count);
  }
  const std::lock_guard lock(mutex);
  if (!opened[index]) {
    auto context = std::make_unique<cuda::Context>(**cuda::Driver::Get());
    RETURN_IF_ERROR(context->Start(index));
    opened[index] = std::move(context);
  }
  return opened[index].get();
}

}  // namespace samesum
