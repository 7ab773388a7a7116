#include "collective/gpu/nccl.h"

#include <absl/strings/str_format.h>
#include <dlfcn.h>
#include <nccl.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>
#include <string_view>
#include <thread>

#include "base/status.h"
#include "base/symbols.h"
#include "collective/backoff.h"

namespace samesum::collective {
namespace {

#define SAMESUM_NCCL_FUNCTIONS(X) \
  X(ncclAllGather)                \
  X(ncclBroadcast)                \
  X(ncclCommAbort)                \
  X(ncclCommGetAsyncError)        \
  X(ncclCommInitRankConfig)       \
  X(ncclGetErrorString)           \
  X(ncclGetLastError)             \
  X(ncclGetUniqueId)              \
  X(ncclGetVersion)               \
  X(ncclGroupEnd)                 \
  X(ncclGroupStart)               \
  X(ncclRecv)                     \
  X(ncclSend)

bool IsFine(ncclResult_t result) { return result == ncclSuccess || result == ncclInProgress; }

struct NcclLibrary {
  absl::Status Checked(ncclResult_t result) const {
    if (IsFine(result)) return absl::OkStatus();
    const std::string detail = ncclGetLastError(nullptr);
    return absl::UnavailableError(absl::StrFormat(
        "NCCL has failed: %s%s", ncclGetErrorString(result), detail.empty() ? "" : ": " + detail));
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define SAMESUM_POINTER(name) decltype(&::name) name;
  SAMESUM_NCCL_FUNCTIONS(SAMESUM_POINTER)
#undef SAMESUM_POINTER
};

absl::StatusOr<NcclLibrary> LoadNccl() {
  // It overrides a communicator's own setting, and then no wait could have a deadline.
  if (const char* const blocking = std::getenv("NCCL_COMM_BLOCKING");
      blocking && blocking == std::string_view("1")) {
    return absl::FailedPreconditionError("NCCL_COMM_BLOCKING is set");
  }
  void* const handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::FailedPreconditionError(absl::StrFormat("NCCL is missing (%s)", dlerror()));
  }
  NcclLibrary library{};
  Symbols symbols(handle);
#define SAMESUM_FIND(name) SAMESUM_FIND_SYMBOL(symbols, library, name);
  SAMESUM_NCCL_FUNCTIONS(SAMESUM_FIND)
#undef SAMESUM_FIND
  RETURN_IF_ERROR(Within("NCCL is too old", symbols.status()));
  return library;
}

const absl::StatusOr<NcclLibrary>& TheNccl() {
  static const absl::StatusOr<NcclLibrary> library = LoadNccl();
  return library;
}

class LoadedNccl final : public Nccl {
 public:
  explicit LoadedNccl(Gpu& gpu) : gpu_(gpu) {}

  ~LoadedNccl() override { LoadedNccl::Abort(kTimeToAbort); }

  // Even an abort may block. The GPU is then of no more use to this process.
  void Abort(std::chrono::milliseconds patience) override {
    ncclComm_t comm = TakeCommunicator();
    if (comm == nullptr) return;
    std::packaged_task<absl::Status()> abort([&gpu = gpu_, &nccl = nccl_, comm] {
      return gpu.WhileCurrent([&] { return nccl.Checked(nccl.ncclCommAbort(comm)); });
    });
    const std::future<absl::Status> aborted = abort.get_future();
    std::thread thread(std::move(abort));
    if (aborted.wait_for(patience) == std::future_status::ready) {
      thread.join();
    } else {
      thread.detach();
      gpu_.Fail("NCCL has not aborted in " + SecondsText(patience)).IgnoreError();
    }
  }

  absl::Status Join(const Id& id, int rank, int size) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    absl::Status status = gpu_.WhileCurrent([&] {
      return nccl_.Checked(nccl_.ncclCommInitRankConfig(
          &comm, size, std::bit_cast<ncclUniqueId>(id), rank, &config));
    });
    comm_ = comm;
    return status;
  }

  absl::Status Failure() override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock ? Ready().status() : absl::OkStatus();
  }

  absl::StatusOr<bool> Ready() override {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(Call([&](ncclComm_t comm) {
      const ncclResult_t asked = nccl_.ncclCommGetAsyncError(comm, &state);
      return asked != ncclSuccess ? asked : state;
    }));
    return state == ncclSuccess;
  }

  absl::Status Exchange(GpuStream stream, std::span<const Transfer> transfers) override {
    return CallOnGpu([&](ncclComm_t comm) {
      ncclResult_t result = nccl_.ncclGroupStart();
      if (!IsFine(result)) return result;
      for (const auto& [peer, from, to, bytes] : transfers) {
        if (bytes == 0 || !IsFine(result)) continue;
        result = from != nullptr ? nccl_.ncclSend(from, bytes, ncclUint8, peer, comm, stream)
                                 : nccl_.ncclRecv(to, bytes, ncclUint8, peer, comm, stream);
      }
      const ncclResult_t ended = nccl_.ncclGroupEnd();
      return IsFine(result) ? ended : result;
    });
  }

  absl::Status AllGather(GpuStream stream, const void* own, void* all, int64_t bytes) override {
    return CallOnGpu([&](ncclComm_t comm) {
      return nccl_.ncclAllGather(own, all, bytes, ncclUint8, comm, stream);
    });
  }

  absl::Status Broadcast(GpuStream stream, const void* from, void* to, int64_t bytes,
                         int root) override {
    return CallOnGpu([&](ncclComm_t comm) {
      return nccl_.ncclBroadcast(from, to, bytes, ncclUint8, root, comm, stream);
    });
  }

 private:
  absl::Status Call(absl::FunctionRef<ncclResult_t(ncclComm_t)> call) {
    const std::lock_guard lock(mutex_);
    ncclComm_t comm = comm_;
    return comm != nullptr ? nccl_.Checked(call(comm)) : absl::CancelledError("NCCL was aborted");
  }

  absl::Status CallOnGpu(absl::FunctionRef<ncclResult_t(ncclComm_t)> call) {
    return gpu_.WhileCurrent([&] { return Call(call); });
  }

  // No call starts after this, and the one under way has ended. But some versions launch on the
  // caller's thread, which a stuck stream can block. Only the abort frees that thread.
  ncclComm_t TakeCommunicator() {
    ncclComm_t comm = comm_.exchange(nullptr);
    if (comm != nullptr && mutex_.try_lock_for(std::chrono::seconds(5))) mutex_.unlock();
    return comm;
  }

  const NcclLibrary& nccl_ = *TheNccl();
  Gpu& gpu_;
  std::recursive_timed_mutex mutex_;  // Held by the thread that is in NCCL.
  std::atomic<ncclComm_t> comm_ = nullptr;
};

}  // namespace

absl::StatusOr<int> Nccl::Version() {
  RETURN_IF_ERROR(TheNccl().status());
  int version = 0;
  RETURN_IF_ERROR(TheNccl()->Checked(TheNccl()->ncclGetVersion(&version)));
  return version;
}

absl::StatusOr<Nccl::Id> Nccl::NewId() {
  RETURN_IF_ERROR(TheNccl().status());
  ncclUniqueId id{};
  RETURN_IF_ERROR(TheNccl()->Checked(TheNccl()->ncclGetUniqueId(&id)));
  return std::bit_cast<Id>(id);
}

absl::StatusOr<std::unique_ptr<Nccl>> Nccl::Start(Gpu& gpu, const Id& id, int rank, int size) {
  RETURN_IF_ERROR(TheNccl().status());
  auto nccl = std::make_unique<LoadedNccl>(gpu);
  RETURN_IF_ERROR(nccl->Join(id, rank, size));
  return nccl;
}

}  // namespace samesum::collective
