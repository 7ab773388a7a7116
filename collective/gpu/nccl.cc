#include "collective/gpu/nccl.h"

#include <absl/strings/str_format.h>
#include <dlfcn.h>
#include <nccl.h>

#include <bit>
#include <chrono>
#include <cstdlib>
#include <future>
#include <string_view>
#include <thread>

#include "base/status.h"
#include "base/symbols.h"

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

struct NcclLibrary {
  absl::Status Checked(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return absl::OkStatus();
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

  // Even an abort may block. The GPU is then of no more use to this process.
  ~LoadedNccl() override {
    if (comm_ == nullptr) return;
    std::packaged_task<absl::Status()> abort([&gpu = gpu_, &nccl = nccl_, comm = comm_] {
      return gpu.WhileCurrent([&] { return nccl.Checked(nccl.ncclCommAbort(comm)); });
    });
    const std::future<absl::Status> aborted = abort.get_future();
    std::thread thread(std::move(abort));
    if (aborted.wait_for(std::chrono::seconds(30)) == std::future_status::ready) {
      thread.join();
    } else {
      thread.detach();
      gpu_.Fail("NCCL has not aborted in 30 s").IgnoreError();
    }
  }

  absl::Status Join(const Id& id, int rank, int size) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return Call([&] {
      return nccl_.ncclCommInitRankConfig(&comm_, size, std::bit_cast<ncclUniqueId>(id), rank,
                                          &config);
    });
  }

  absl::StatusOr<bool> Ready() override {
    ncclResult_t state = ncclSuccess;
    RETURN_IF_ERROR(nccl_.Checked(nccl_.ncclCommGetAsyncError(comm_, &state)));
    RETURN_IF_ERROR(nccl_.Checked(state));
    return state == ncclSuccess;
  }

  absl::Status Exchange(GpuStream stream, std::span<const Transfer> transfers) override {
    return gpu_.WhileCurrent([&] {
      RETURN_IF_ERROR(nccl_.Checked(nccl_.ncclGroupStart()));
      absl::Status status;
      for (const auto& [peer, from, to, bytes] : transfers) {
        if (bytes == 0 || !status.ok()) continue;
        status = nccl_.Checked(from != nullptr
                                   ? nccl_.ncclSend(from, bytes, ncclUint8, peer, comm_, stream)
                                   : nccl_.ncclRecv(to, bytes, ncclUint8, peer, comm_, stream));
      }
      status.Update(nccl_.Checked(nccl_.ncclGroupEnd()));
      return status;
    });
  }

  absl::Status AllGather(GpuStream stream, const void* own, void* all, int64_t bytes) override {
    return Call([&] { return nccl_.ncclAllGather(own, all, bytes, ncclUint8, comm_, stream); });
  }

  absl::Status Broadcast(GpuStream stream, const void* from, void* to, int64_t bytes,
                         int root) override {
    return Call(
        [&] { return nccl_.ncclBroadcast(from, to, bytes, ncclUint8, root, comm_, stream); });
  }

 private:
  absl::Status Call(absl::FunctionRef<ncclResult_t()> call) {
    return gpu_.WhileCurrent([&] { return nccl_.Checked(call()); });
  }

  const NcclLibrary& nccl_ = *TheNccl();
  Gpu& gpu_;
  ncclComm_t comm_ = nullptr;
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
