// A libcuda.so.1 that runs samesum's kernels on the CPU.
//
// It is as unhelpful as a GPU may be. No work runs until the host could tell: by a poll of its
// stream or of an event behind it, or by a host function or a written value behind it. All host
// functions share one thread, a full stream blocks the next launch, new memory holds NaNs, and the
// host cannot touch it. Variables of the environment shape it:
//
//   SAMESUM_EMULATED_GPUS    how many there are; default 2
//   SAMESUM_EMULATED_SM      their compute capability; default 90
//   SAMESUM_EMULATED_SIZE    their multiprocessors; by default 3 and 1 in turns
//   SAMESUM_EMULATED_KEPT    the bits of fraction that their tensor cores keep, if not as usual
//   SAMESUM_EMULATED_PTX     a file whose kernels run, in place of those that g++ compiled
//   SAMESUM_EMULATED_JIT     "old", for a GPU without machine code and a driver older than the PTX
//   SAMESUM_EMULATED_WRONG   a kernel that does nothing
//   SAMESUM_EMULATED_CRASH   a file; when it appears, one process removes it, and its GPU fails

#include "tests/emulation/driver.h"

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulation/grid.h"
#include "tests/emulation/memory.h"
#include "tests/emulation/ptx/program.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
struct CUstream_st {
  int gpu = 0;
  bool has_run_kernels = false;
  std::deque<std::function<bool()>> work;
  // In pieces of work since its start: what has run, what the host knows to have run, and what must
  // run without a poll.
  int64_t finished = 0;
  int64_t seen = 0;
  int64_t due = 0;

  int64_t end() const { return finished + std::ssize(work); }
};

struct CUevent_st {
  // Where it was last recorded.
  struct Place {
    CUstream_st* stream;
    int64_t end;
    std::chrono::steady_clock::time_point time;
  };

  int gpu = 0;
  bool timed = false;
  std::shared_ptr<Place> place;
};

struct CUctx_st {
  CUresult failure = CUDA_SUCCESS;
  std::deque<CUstream_st> streams;  // The default one first.
};

struct CUfunc_st {
  std::string name;
  int threads;
  size_t argument_bytes;
  std::function<CUresult(int gpu, unsigned blocks, const void* arguments)> run;
};

namespace emulation {
namespace {

constexpr size_t kGpuBytes = 512 << 20;
constexpr int64_t kStreamDepth = 1024;
constexpr std::chrono::microseconds kNap(100);

struct HostFunction {
  CUhostFn function;
  void* data;
  std::shared_ptr<bool> returned;
};

struct Machine {
  std::recursive_mutex mutex;
  int gpus = 0;
  std::array<CUctx_st, 64> contexts;
  Memory memory;
  std::map<const std::byte*, size_t> pinned;
  std::map<std::string, CUfunc_st> functions;
  Tally tally{};
  std::function<void(const std::string&, const void*)> watch;
  bool running_unpolled = false;
  std::deque<HostFunction> host_functions;  // The first is running.
};

Machine& machine = *new Machine;
thread_local std::vector<CUcontext> current;
thread_local bool in_host_function = false;

// Returns whether the stream has come to `end`. The memory must be open.
bool RunUpTo(CUstream_st& stream, int64_t end) {
  for (; stream.finished < end && stream.work.front()(); ++stream.finished) stream.work.pop_front();
  return stream.finished >= end;
}

bool Advance(CUstream_st& stream, int64_t end) {
  if (stream.finished >= end) return true;
  const Memory::Open open(machine.memory);
  return RunUpTo(stream, end);
}

// Holds the machine for one call that needs a context.
struct InContext {
  InContext() : lock(machine.mutex) {
    if (current.empty()) Misuse("a call without a current context");
  }

  static CUresult status() { return current.back()->failure; }

  // The same, for a call that is given a stream.
  static CUresult status(CUstream stream) {
    const bool foreign = stream != nullptr && stream->gpu != CurrentGpu();
    return foreign && status() == CUDA_SUCCESS ? CUDA_ERROR_INVALID_HANDLE : status();
  }

  static CUstream_st& Stream(CUstream stream) {
    return stream != nullptr ? *stream : current.back()->streams.front();
  }

  // Lets other threads at the machine.
  void Nap() const {
    lock.unlock();
    std::this_thread::sleep_for(kNap);
    lock.lock();
  }

  void Put(CUstream stream, std::function<bool()> work) const {
    CUstream_st& target = Stream(stream);
    while (!Advance(target, target.end() - kStreamDepth)) Nap();
    target.work.push_back(std::move(work));
  }

  mutable std::unique_lock<std::recursive_mutex> lock;
};

// Freeing waits for the whole GPU.
void Finish(const InContext& call) {
  std::deque<CUstream_st>& streams = current.back()->streams;
  // NOLINTNEXTLINE(modernize-loop-convert): streams are added during a nap.
  for (size_t i = 0; i < streams.size(); ++i) {
    for (const int64_t end = streams[i].end(); !Advance(streams[i], end); call.Nap()) {
      if (machine.host_functions.empty())
        Misuse("memory is freed while NCCL waits, which could block for good");
    }
  }
}

// The host asks whether a stream has come to `end`.
CUresult Query(CUstream_st& stream, int64_t end) {
  static const std::string crash = Setting("SAMESUM_EMULATED_CRASH");
  if (!crash.empty() && unlink(crash.c_str()) == 0)
    current.back()->failure = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (InContext::status() != CUDA_SUCCESS) return InContext::status();
  if (!Advance(stream, end)) return CUDA_ERROR_NOT_READY;
  if (stream.seen < end) ++machine.tally.host_waits;
  stream.seen = std::max(stream.seen, end);
  return InContext::status();
}

// A thread's, until no stream has work that is due.
void RunUnpolled() {
  for (bool more = true; more; std::this_thread::sleep_for(kNap)) {
    const std::lock_guard lock(machine.mutex);
    more = false;
    for (CUctx_st& context : machine.contexts) {
      for (CUstream_st& stream : context.streams) more = !Advance(stream, stream.due) || more;
    }
    machine.running_unpolled = more;
  }
}

void MakeDue(CUstream_st& stream) {
  stream.due = stream.end();
  if (!std::exchange(machine.running_unpolled, true)) std::thread(RunUnpolled).detach();
}

// A thread's, until none is left.
void RunHostFunctions() {
  in_host_function = true;
  for (std::unique_lock lock(machine.mutex); !machine.host_functions.empty();) {
    const HostFunction next = machine.host_functions.front();
    lock.unlock();
    next.function(next.data);
    lock.lock();
    *next.returned = true;
    machine.host_functions.pop_front();
  }
}

std::span<std::byte> PinnedAt(const std::byte* place) {
  const auto after = machine.pinned.upper_bound(place);
  if (after == machine.pinned.begin()) return {};
  const auto [start, bytes] = *std::prev(after);
  return {const_cast<std::byte*>(start), place < start + bytes ? bytes : 0};
}

bool IsPinned(const std::byte* start, size_t bytes) {
  const std::span<std::byte> pinned = PinnedAt(start);
  return !pinned.empty() && start + bytes <= pinned.data() + pinned.size();
}

// GPUs differ in size, which must change no bit.
int Multiprocessors(CUdevice device) {
  const std::string given = Setting("SAMESUM_EMULATED_SIZE");
  return !given.empty() ? std::stoi(given) : device % 2 == 0 ? 3 : 1;
}

CUresult Report(const ptx::Error& error, CUresult result) {
  std::fprintf(stderr, "emulation: %s\n", error.what());
  return result;
}

CUfunc_st FromSource(const Kernel& kernel) {
  return {kernel.name, kernel.threads, kernel.argument_bytes,
          [&kernel](int, unsigned blocks, const void* arguments) {
            RunGrid(kernel, blocks, arguments);
            return CUDA_SUCCESS;
          }};
}

CUfunc_st FromPtx(const std::string& file, const std::string& name) {
  static const auto& text =
      *new std::string((std::ostringstream() << std::ifstream(file).rdbuf()).str());
  static const auto& module = *new ptx::Module(ptx::Parse(text));
  const auto program = std::make_shared<ptx::Program>(ptx::Translate(module, name));
  const auto run = [program](int gpu, unsigned blocks, const void* arguments) {
    try {
      machine.tally.kernel_bytes +=
          ptx::Run(*program, blocks, arguments, [gpu](const std::byte* place) {
            return IsPinned(place, 1) ? PinnedAt(place) : machine.memory.AllocationAt(place, gpu);
          });
      return CUDA_SUCCESS;
    } catch (const ptx::Error& error) {
      return Report(error, CUDA_ERROR_ILLEGAL_ADDRESS);
    }
  };
  return {name, program->threads, program->argument_bytes(), run};
}

}  // namespace

int CurrentGpu() {
  return current.empty() ? -1 : static_cast<int>(current.back() - machine.contexts.data());
}

bool IsOnGpu(const void* start, size_t bytes, int gpu) {
  const std::lock_guard lock(machine.mutex);
  return machine.memory.OwnerOf(start, bytes) == gpu;
}

void Enqueue(int gpu, CUstream_st* stream, std::function<bool()> work) {
  const std::lock_guard lock(machine.mutex);
  (stream != nullptr ? *stream : machine.contexts[gpu].streams.front())
      .work.push_back(std::move(work));
}

std::set<std::string> KernelNames() { return RegisteredKernels(); }

void WatchLaunches(std::function<void(const std::string&, const void*)> watch) {
  const std::lock_guard lock(machine.mutex);
  machine.watch = std::move(watch);
}

Tally TallySoFar() {
  const std::lock_guard lock(machine.mutex);
  return machine.tally;
}

void Count(int64_t Tally::*what, int64_t more) {
  const std::lock_guard lock(machine.mutex);
  machine.tally.*what += more;
}

size_t ArgumentBytesOf(CUfunc_st* function) { return function->argument_bytes; }

#pragma GCC visibility push(default)
extern "C" {

CUresult cuInit(unsigned /*flags*/) {
  const std::string gpus = Setting("SAMESUM_EMULATED_GPUS");
  machine.gpus = gpus.empty() ? 2 : std::stoi(gpus);
  for (int gpu = 0; gpu < machine.gpus; ++gpu) machine.contexts.at(gpu).streams.resize(1, {gpu});
  return machine.gpus > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_ILLEGAL_ADDRESS  ? "an illegal memory access was encountered"
          : error == CUDA_ERROR_INVALID_HANDLE ? "invalid resource handle"
                                               : "an error";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = machine.gpus;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index >= 0 && index < machine.gpus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  *uuid = {{static_cast<char>(device + 1)}};
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice /*device*/) {
  *bytes = kGpuBytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? Capability() / 10
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? Capability() % 10
           : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? Multiprocessors(device)
                                                                       : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &machine.contexts.at(device);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (in_host_function) Misuse("a call from a host function");
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  const InContext call;
  *context = current.back();
  current.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatbinMagic = 0xBA55ED50;
  const InContext call;
  *module = nullptr;
  if (Setting("SAMESUM_EMULATED_JIT") == "old") return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  return std::memcmp(image, &kFatbinMagic, sizeof kFatbinMagic) == 0 ? CUDA_SUCCESS
                                                                     : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  static const std::string ptx_file = Setting("SAMESUM_EMULATED_PTX");
  const InContext call;
  if (!machine.functions.contains(name)) {
    if (ptx_file.empty() && FindKernel(name) == nullptr) return CUDA_ERROR_NOT_FOUND;
    try {
      machine.functions.emplace(
          name, ptx_file.empty() ? FromSource(*FindKernel(name)) : FromPtx(ptx_file, name));
    } catch (const ptx::Error& error) {
      return Report(error, CUDA_ERROR_INVALID_PTX);
    }
  }
  *function = &machine.functions.at(name);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const InContext call;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  ++machine.tally.allocations;
  *address = reinterpret_cast<CUdeviceptr>(machine.memory.Allocate(bytes, CurrentGpu(), kGpuBytes));
  return *address != 0 ? InContext::status() : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr address) {
  const InContext call;
  Finish(call);
  machine.memory.Free(reinterpret_cast<std::byte*>(address));
  return InContext::status();
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  const InContext call;
  *free = kGpuBytes - machine.memory.UsedBy(CurrentGpu());
  *total = kGpuBytes;
  return InContext::status();
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  const InContext call;
  ++machine.tally.allocations;
  *address = std::memset(::operator new (bytes, std::align_val_t{256}), 0xFF, bytes);
  machine.pinned[static_cast<std::byte*>(*address)] = bytes;
  return InContext::status();
}

CUresult cuMemFreeHost(void* address) {
  const InContext call;
  Finish(call);
  machine.pinned.erase(static_cast<std::byte*>(address));
  ::operator delete (address, std::align_val_t{256});
  return InContext::status();
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  const InContext call;
  const int gpu = machine.memory.OwnerOf(reinterpret_cast<void*>(address), 1);
  if (gpu < 0) return CUDA_ERROR_INVALID_VALUE;
  *static_cast<int*>(value) =
      attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ? CU_MEMORYTYPE_DEVICE : gpu;
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  const InContext call;
  *stream = &current.back()->streams.emplace_back(CUstream_st{CurrentGpu()});
  return InContext::status();
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const InContext call;
  *status = CU_STREAM_CAPTURE_STATUS_NONE;  // This driver has no way to begin a capture.
  return InContext::status(stream);
}

CUresult cuStreamQuery(CUstream stream) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  return Query(InContext::Stream(stream), InContext::Stream(stream).end());
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  const InContext call;
  if (InContext::status() != CUDA_SUCCESS) return InContext::status();
  *event = new CUevent_st{CurrentGpu(), (flags & CU_EVENT_DISABLE_TIMING) == 0};
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  const InContext call;
  delete event;
  return InContext::status();
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  if (event->gpu != CurrentGpu()) return CUDA_ERROR_INVALID_HANDLE;
  const auto place = std::make_shared<CUevent_st::Place>();
  call.Put(stream, [place] {
    place->time = std::chrono::steady_clock::now();
    return true;
  });
  place->stream = &InContext::Stream(stream);
  place->end = place->stream->end();
  event->place = place;
  return InContext::status();
}

CUresult cuEventQuery(CUevent event) {
  const InContext call;
  return event->place ? Query(*event->place->stream, event->place->end) : InContext::status();
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent from, CUevent to) {
  const InContext call;
  for (const CUevent_st* event : {from, to}) {
    if (!event->timed || !event->place || event->gpu != from->gpu) return CUDA_ERROR_INVALID_HANDLE;
    if (event->place->stream->finished < event->place->end) return CUDA_ERROR_NOT_READY;
  }
  *milliseconds =
      std::chrono::duration<float, std::milli>(to->place->time - from->place->time).count();
  return InContext::status();
}

// A stream can wait only for what was recorded before, so the waits form no circle.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  if (event->place)
    call.Put(stream, [place = event->place] { return RunUpTo(*place->stream, place->end); });
  return InContext::status();
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned /*flags*/) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  if (address % sizeof value != 0 || !IsPinned(reinterpret_cast<std::byte*>(address), sizeof value))
    return CUDA_ERROR_INVALID_VALUE;
  call.Put(stream, [=, context = current.back()] {
    if (context->failure == CUDA_SUCCESS)
      std::atomic_ref(*reinterpret_cast<cuuint32_t*>(address)).store(value);
    return true;
  });
  MakeDue(InContext::Stream(stream));
  return InContext::status();
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  call.Put(stream, [=, context = current.back(), returned = std::shared_ptr<bool>()]() mutable {
    if (returned) return *returned;
    if (context->failure != CUDA_SUCCESS) return true;
    returned = std::make_shared<bool>(false);
    if (machine.host_functions.empty()) std::thread(RunHostFunctions).detach();
    machine.host_functions.push_back({function, data, returned});
    return false;
  });
  MakeDue(InContext::Stream(stream));
  return InContext::status();
}

CUresult cuMemcpyAsync(CUdeviceptr to_address, CUdeviceptr from_address, size_t bytes,
                       CUstream stream) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  auto* const to = reinterpret_cast<std::byte*>(to_address);
  const auto* const from = reinterpret_cast<const std::byte*>(from_address);
  for (const std::byte* side : {static_cast<const std::byte*>(to), from}) {
    if (!IsOnGpu(side, bytes, CurrentGpu()) && !IsPinned(side, bytes)) {
      Misuse("a copy of memory that is neither this GPU's nor pinned");
    }
  }
  if (to < from + bytes && from < to + bytes) Misuse("a copy onto itself");
  const bool beside = !InContext::Stream(stream).has_run_kernels &&
                      std::ranges::any_of(current.back()->streams, [](const CUstream_st& other) {
                        return other.has_run_kernels && !other.work.empty();
                      });
  const auto size = static_cast<int64_t>(bytes);
  ++machine.tally.copies;
  if (IsPinned(from, bytes))
    (beside ? machine.tally.bytes_ahead : machine.tally.uploaded_bytes) += size;
  if (IsPinned(to, bytes)) machine.tally.downloaded_bytes += size;
  call.Put(stream, [=] { return std::memcpy(to, from, bytes) != nullptr; });
  return InContext::status();
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char byte, size_t bytes, CUstream stream) {
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  call.Put(stream,
           [=] { return std::memset(reinterpret_cast<void*>(address), byte, bytes) != nullptr; });
  return InContext::status();
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** /*extra*/) {
  static const std::string wrong = Setting("SAMESUM_EMULATED_WRONG");
  const InContext call;
  if (InContext::status(stream) != CUDA_SUCCESS) return InContext::status(stream);
  const CUfunc_st& kernel = *function;
  if (blocks == 0 || static_cast<int>(threads) != kernel.threads || shared_bytes != 0 ||
      grid_y * grid_z * block_y * block_z != 1 || kernel.argument_bytes > 4096) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto* const first = static_cast<const std::byte*>(parameters[0]);
  InContext::Stream(stream).has_run_kernels = true;
  ++machine.tally.kernels;
  if (machine.watch) machine.watch(kernel.name, first);
  call.Put(stream, [&kernel, blocks, gpu = CurrentGpu(),
                    arguments = std::vector(first, first + kernel.argument_bytes)] {
    CUresult& failure = machine.contexts[gpu].failure;
    if (kernel.name != wrong && failure == CUDA_SUCCESS) {
      failure = kernel.run(gpu, blocks, arguments.data());
    }
    return true;
  });
  return InContext::status();
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace emulation
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,performance-no-int-to-ptr)
