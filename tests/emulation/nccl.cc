// A libnccl.so.2 for the emulated GPUs, which holds its caller to NCCL's documented rules:
//
// - A communicator is non-blocking. Its start and each group are in progress for a few polls, and
//   only then is their work on the stream. Until then it takes no other call.
// - A send blocks its stream until the peer receives it, and a receive until the peer sends. Those
//   of one group move independently. Those for one peer match in the order of the calls.
// - Both sides must agree on the operation and the bytes.
// - Only one thread at a time is in a call on a communicator, and that includes its abort.
// - A dead peer goes unnoticed: its partners wait until they abort.
//
// Messages are files in a temporary folder, so ranks may be threads or processes. A group that is
// issued while SAMESUM_EMULATED_NCCL is `corrupt`, `hang` or `error` does just that. With `refuse`,
// rank 1 takes a while and then refuses it.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulation/driver.h"

namespace emulation::nccl {
namespace {

namespace fs = std::filesystem;

struct Transfer {
  char operation;  // p: point to point, g: all-gather, b: broadcast.
  int peer;
  const void* from;  // Null for a receive.
  void* to;
  size_t bytes;
  fs::path file;
  bool posted = false;
};

struct Rank {
  fs::path folder;
  int rank = 0;
  int size = 0;
  int gpu = 0;
  bool started = false;
  int polls_left = 2;
  std::atomic<ncclResult_t> error = ncclSuccess;
  std::atomic<bool> aborted = false;
  std::map<std::string, int> sequences;
  std::vector<Transfer> group;
  CUstream_st* stream = nullptr;
  std::recursive_mutex in_call;
};

thread_local int group_depth = 0;
thread_local std::shared_ptr<Rank> grouped;
thread_local std::unique_lock<std::recursive_mutex> in_group;

std::shared_ptr<Rank>& Of(ncclComm_t comm) {
  return *reinterpret_cast<std::shared_ptr<Rank>*>(comm);
}

std::unique_lock<std::recursive_mutex> Enter(Rank& self) {
  std::unique_lock entered(self.in_call, std::try_to_lock);
  if (entered) return entered;
  std::fputs("emulation: two threads are in NCCL with one communicator\n", stderr);
  std::abort();
}

std::string Fault() {
  const char* const fault = std::getenv("SAMESUM_EMULATED_NCCL");
  return fault != nullptr ? fault : "";
}

void Post(const fs::path& file, const std::string& content) {
  const std::string draft = file.string() + ".draft";
  std::ofstream(draft, std::ios::binary) << content;
  std::rename(draft.c_str(), file.c_str());
}

std::string Fetch(const fs::path& file) {
  if (access(file.c_str(), F_OK) != 0) return "";
  return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
}

// Returns whether the transfer is over.
bool Move(Rank& self, Transfer& transfer, bool corrupt) {
  if (transfer.from != nullptr) {
    if (!std::exchange(transfer.posted, true)) {
      Post(transfer.file, transfer.operation +
                              std::string(static_cast<const char*>(transfer.from), transfer.bytes));
    }
    return access(transfer.file.c_str(), F_OK) != 0;
  }
  std::string message = Fetch(transfer.file);
  if (message.empty()) return false;
  if (message[0] != transfer.operation || message.size() != 1 + transfer.bytes) {
    self.error = ncclInvalidUsage;
    return false;
  }
  if (corrupt) message.back() ^= 0x10;
  std::memcpy(transfer.to, message.data() + 1, transfer.bytes);
  return unlink(transfer.file.c_str()) == 0;
}

ncclResult_t Add(ncclComm_t comm, cudaStream_t stream, Transfer transfer) {
  Rank& self = *Of(comm);
  if (!grouped) in_group = Enter(self);
  const void* const buffer = transfer.from != nullptr ? transfer.from : transfer.to;
  if (self.polls_left > 0 || transfer.peer < 0 || transfer.peer >= self.size ||
      !IsOnGpu(buffer, transfer.bytes, self.gpu)) {
    return ncclInvalidArgument;
  }
  if (CurrentGpu() != self.gpu || (grouped && (grouped != Of(comm) || self.stream != stream)))
    return ncclInvalidUsage;
  const auto [from, to] = transfer.from != nullptr ? std::pair(self.rank, transfer.peer)
                                                   : std::pair(transfer.peer, self.rank);
  const std::string link =
      (transfer.operation == 'p' ? "p" : "c") + std::to_string(from) + "-" + std::to_string(to);
  transfer.file =
      self.folder /
      (link + "-" + std::to_string(self.sequences[link + (transfer.from ? "s" : "r")]++));
  self.group.push_back(transfer);
  self.stream = stream;
  grouped = Of(comm);
  return ncclSuccess;
}

// A call outside a group is a group of its own.
ncclResult_t AddAll(ncclComm_t comm, cudaStream_t stream, ncclDataType_t type,
                    const std::vector<Transfer>& transfers) {
  if (type != ncclUint8) return ncclInvalidArgument;  // NCCL is to move bytes, and no more.
  ncclGroupStart();
  ncclResult_t result = ncclSuccess;
  for (const Transfer& transfer : transfers) {
    if (result == ncclSuccess) result = Add(comm, stream, transfer);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return result != ncclSuccess ? result : ended;
}

void Launch(const std::shared_ptr<Rank>& self) {
  const std::string fault = Fault();
  if (fault == "error") self->error = ncclRemoteError;
  Enqueue(self->gpu, self->stream,
          [self, fault, transfers = std::exchange(self->group, {})]() mutable {
            if (self->aborted) return true;
            if (fault == "hang" || self->error != ncclSuccess) return false;
            std::erase_if(transfers, [&](Transfer& transfer) {
              return Move(*self, transfer, fault == "corrupt");
            });
            return transfers.empty();
          });
}

// Returns whether all ranks have come.
bool Meet(Rank& self) {
  std::set<std::string> gpus;
  for (int rank = 0; rank < self.size; ++rank) {
    const std::string gpu = Fetch(self.folder / ("rank-" + std::to_string(rank)));
    if (gpu.empty()) return false;
    if (!gpus.insert(gpu).second) self.error = ncclInvalidUsage;
  }
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "samesum-nccl-%08x%08x", random(), random());
  return fs::create_directory(fs::temp_directory_path() / id->internal) ? ncclSuccess
                                                                        : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->magic != 0xcafebeef || config->blocking != 0 || group_depth > 0 || CurrentGpu() < 0)
    return ncclInvalidUsage;
  auto self = std::make_shared<Rank>();
  self->folder = fs::temp_directory_path() / id.internal;
  self->rank = rank;
  self->size = size;
  self->gpu = CurrentGpu();
  Post(self->folder / ("rank-" + std::to_string(rank)), std::to_string(self->gpu));
  *comm = reinterpret_cast<ncclComm_t>(new std::shared_ptr(std::move(self)));
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  Rank& self = *Of(comm);
  const std::unique_lock entered = Enter(self);
  self.started = self.started || Meet(self);
  if (self.started && self.polls_left > 0 && --self.polls_left == 0 && !self.group.empty())
    Launch(Of(comm));
  *state = self.error == ncclSuccess && self.polls_left > 0 ? ncclInProgress : self.error.load();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Rank& self = *Of(comm);
  Enter(self).unlock();
  self.aborted = true;
  Post(self.folder / ("left-" + std::to_string(self.rank)), "yes");
  bool last = true;
  for (int rank = 0; rank < self.size; ++rank)
    last = last && !Fetch(self.folder / ("left-" + std::to_string(rank))).empty();
  if (std::error_code ignored; last) fs::remove_all(self.folder, ignored);
  delete &Of(comm);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  if (--group_depth > 0) return ncclSuccess;
  const std::unique_lock entered = std::move(in_group);
  if (!grouped) return ncclSuccess;
  const std::shared_ptr<Rank> self = std::exchange(grouped, nullptr);
  int to_self = 0;
  for (const Transfer& transfer : self->group) {
    if (transfer.peer == self->rank) to_self += transfer.from != nullptr ? 1 : -1;
  }
  if (to_self != 0) return self->error = ncclInvalidUsage;
  if (Fault() == "refuse" && self->rank == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return ncclSystemError;
  }
  self->polls_left = 2;
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return AddAll(comm, stream, type, {{'p', peer, from, nullptr, count}});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return AddAll(comm, stream, type, {{'p', peer, nullptr, to, count}});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const Rank& self = *Of(comm);
  auto* const blocks = static_cast<char*>(to);
  const auto* const own = static_cast<const char*>(from);
  if (own != blocks + self.rank * count && own < blocks + self.size * count &&
      blocks < own + count) {
    return ncclInvalidArgument;  // They overlap, but not in the way that is in place.
  }
  std::vector<Transfer> transfers(2 * self.size);
  for (int peer = 0; peer < self.size; ++peer) {
    transfers[peer] = {'g', peer, from, nullptr, count};
    transfers[self.size + peer] = {'g', peer, nullptr, blocks + peer * count, count};
  }
  return AddAll(comm, stream, type, transfers);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  std::vector<Transfer> transfers;
  for (int peer = 0; Of(comm)->rank == root && peer < Of(comm)->size; ++peer) {
    transfers.push_back({'b', peer, from, nullptr, count});
  }
  transfers.push_back({'b', root, nullptr, to, count});
  return AddAll(comm, stream, type, transfers);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
}  // namespace emulation::nccl
