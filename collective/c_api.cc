#include <algorithm>
#include <future>
#include <vector>

#include "base/status.h"
#include "base/version.h"
#include "collective/c_bridge.h"
#include "collective/environment.h"
#include "kernels/gpu.h"
#include "samesum/communicator.h"
#include "samesum/samesum.h"

namespace samesum::collective {
namespace {

class CallbackStore final : public Store {
 public:
  explicit CallbackStore(const samesumStore_t& callbacks) : callbacks_(callbacks) {}

  absl::Status Set(const std::string& key, const std::string& value) override {
    const int code = callbacks_.set(callbacks_.context, key.c_str(), value.data(), value.size());
    if (code == 0) return absl::OkStatus();
    return absl::InternalError(absl::StrFormat("the store's `set` returned %d", code));
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    for (std::string value(1024, '\0');;) {
      const int64_t size =
          callbacks_.get(callbacks_.context, key.c_str(), value.data(), value.size());
      if (size < 0)
        return absl::InternalError(absl::StrFormat("the store's `get` returned %d", size));
      if (size == 0) return std::nullopt;
      const bool whole = size <= std::ssize(value);
      value.resize(size);
      if (whole) return value;
    }
  }

 private:
  const samesumStore_t callbacks_;
};

// `config` on top of the environment.
absl::StatusOr<GroupOptions> OptionsFrom(const samesumConfig_t* config,
                                         std::optional<RankAndSize> place) {
  ASSIGN_OR_RETURN(GroupOptions options, ReadEnvironment(place));
  if (config == nullptr) return options;
  if (config->size < sizeof(samesumConfig_t)) {
    return Invalid("config: start from SAMESUM_CONFIG_INITIALIZER");
  }
  if (config->store != nullptr) {
    if (config->store->set == nullptr || config->store->get == nullptr) {
      return Invalid("config: the store needs both `set` and `get`");
    }
    options.store = std::make_shared<CallbackStore>(*config->store);
  } else if (config->folder != nullptr) {
    ASSIGN_OR_RETURN(options.store, OpenFolderStore(config->folder));
  }
  if (config->gpu != SAMESUM_NO_GPU) options.gpu = config->gpu;
  if (config->name != nullptr) options.name = config->name;
  if (config->secret != nullptr) options.secret = config->secret;
  if (config->transport != nullptr) {
    ASSIGN_OR_RETURN(options.transport, ParseTransportKind(config->transport));
  }
  if (config->timeoutMs != 0) options.timeout = std::chrono::milliseconds(config->timeoutMs);
  return options;
}

samesumResult_t Init(samesumComm_t* comm, const samesumConfig_t* config,
                     std::optional<RankAndSize> place) {
  return ResultOf([&]() -> absl::Status {
    RETURN_IF_ERROR(Put<samesumComm_t>(comm, nullptr));
    ASSIGN_OR_RETURN(GroupOptions options, OptionsFrom(config, place));
    RETURN_IF_ERROR(ChooseStore(options));
    ASSIGN_OR_RETURN(auto communicator, Communicator::Join(options));
    return Put(comm, Wrap(std::move(communicator)));
  });
}

absl::Status InitAll(samesumComm_t* comms, int ranks, const samesumConfig_t* config) {
  if (ranks < 1 || ranks > 1024) return Invalid("nranks: must be from 1 to 1024, not %d", ranks);
  RETURN_IF_ERROR(Put<samesumComm_t>(comms, nullptr));
  ASSIGN_OR_RETURN(GroupOptions options, OptionsFrom(config, RankAndSize{0, ranks}));
  // Now, or the others would wait for a rank that cannot come.
  for (int rank = 0; options.gpu && rank < ranks; ++rank)
    RETURN_IF_ERROR(Gpu::Open(*options.gpu + rank).status());
  options.store = NewMemoryStore();
  std::vector<std::future<absl::StatusOr<std::unique_ptr<Communicator>>>> joining;
  for (options.rank = 0; options.rank < ranks; ++options.rank) {
    joining.push_back(std::async(std::launch::async, Communicator::Join, options));
    if (options.gpu) ++*options.gpu;
  }
  std::vector<std::unique_ptr<Communicator>> joined;
  for (auto& result : joining) {
    ASSIGN_OR_RETURN(joined.emplace_back(), result.get());
  }
  for (auto& communicator : joined) *comms++ = Wrap(std::move(communicator));
  return absl::OkStatus();
}

}  // namespace
}  // namespace samesum::collective

// NOLINTBEGIN(google-build-using-namespace)
using namespace samesum;
using namespace samesum::collective;
// NOLINTEND(google-build-using-namespace)

extern "C" {

const char* samesumGetVersion() { return kVersion; }

const char* samesumGetErrorString(samesumResult_t result) {
  constexpr std::array kTexts = {"success",        "invalid argument", "the ranks disagree",
                                 "a rank is gone", "timed out",        "aborted",
                                 "system error"};
  return static_cast<size_t>(result) < kTexts.size() ? kTexts[result] : "unknown result";
}

const char* samesumGetLastError() { return last_error.c_str(); }

samesumResult_t samesumCommInit(samesumComm_t* comm, const samesumConfig_t* config) {
  return Init(comm, config, std::nullopt);
}

samesumResult_t samesumCommInitRank(samesumComm_t* comm, int nranks, int rank,
                                    const samesumConfig_t* config) {
  return Init(comm, config, RankAndSize{rank, nranks});
}

samesumResult_t samesumCommInitAll(samesumComm_t* comms, int nranks,
                                   const samesumConfig_t* config) {
  return ResultOf([&] { return InitAll(comms, nranks, config); });
}

samesumResult_t samesumCommSplit(samesumComm_t comm, int color, int key, samesumComm_t* newcomm) {
  return On(comm, [&](Communicator& c) -> absl::Status {
    RETURN_IF_ERROR(Put<samesumComm_t>(newcomm, nullptr));
    ASSIGN_OR_RETURN(auto part, c.Split(color, key));
    return Put(newcomm, Wrap(std::move(part)));
  });
}

samesumResult_t samesumCommCount(samesumComm_t comm, int* count) {
  return On(comm, [&](Communicator& c) { return Put(count, c.size()); });
}

samesumResult_t samesumCommUserRank(samesumComm_t comm, int* rank) {
  return On(comm, [&](Communicator& c) { return Put(rank, c.rank()); });
}

samesumResult_t samesumCommAbort(samesumComm_t comm) {
  return On(comm, [](Communicator& c) {
    c.Abort();
    return absl::OkStatus();
  });
}

samesumResult_t samesumCommDestroy(samesumComm_t comm) {
  delete Unwrap(comm);
  return samesumSuccess;
}

samesumResult_t samesumAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                                 samesumDataType_t datatype, samesumRedOp_t op,
                                 samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op));
  });
}

samesumResult_t samesumReduce(const void* sendbuff, void* recvbuff, size_t count,
                              samesumDataType_t datatype, samesumRedOp_t op, int root,
                              samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root);
  });
}

samesumResult_t samesumReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     samesumDataType_t datatype, samesumRedOp_t op,
                                     samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op));
  });
}

samesumResult_t samesumAllReduceLeaves(const void* sendbuff, void* recvbuff, size_t count,
                                       size_t leaves, samesumDataType_t datatype, samesumRedOp_t op,
                                       samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op),
                       Count(leaves));
  });
}

samesumResult_t samesumReduceLeaves(const void* sendbuff, void* recvbuff, size_t count,
                                    size_t leaves, samesumDataType_t datatype, samesumRedOp_t op,
                                    int root, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root,
                    Count(leaves));
  });
}

samesumResult_t samesumReduceScatterLeaves(const void* sendbuff, void* recvbuff, size_t recvcount,
                                           size_t leaves, samesumDataType_t datatype,
                                           samesumRedOp_t op, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op),
                           Count(leaves));
  });
}

samesumResult_t samesumAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 samesumDataType_t datatype, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.AllGather(sendbuff, recvbuff, Count(sendcount), Type(datatype));
  });
}

samesumResult_t samesumBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                                 samesumDataType_t datatype, int root, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Broadcast(sendbuff, recvbuff, Count(count), Type(datatype), root);
  });
}

samesumResult_t samesumAllToAll(const void* sendbuff, void* recvbuff, size_t count,
                                samesumDataType_t datatype, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.AllToAll(sendbuff, recvbuff, Count(count), Type(datatype));
  });
}

samesumResult_t samesumGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                              samesumDataType_t datatype, int root, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Gather(sendbuff, recvbuff, Count(sendcount), Type(datatype), root);
  });
}

samesumResult_t samesumScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               samesumDataType_t datatype, int root, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Scatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), root);
  });
}

samesumResult_t samesumSend(const void* sendbuff, size_t count, samesumDataType_t datatype,
                            int peer, int tag, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Send(sendbuff, Count(count), Type(datatype), peer, tag);
  });
}

samesumResult_t samesumRecv(void* recvbuff, size_t count, samesumDataType_t datatype, int peer,
                            int tag, samesumComm_t comm) {
  return On(comm, [&](Communicator& c) {
    return c.Receive(recvbuff, Count(count), Type(datatype), peer, tag);
  });
}

samesumResult_t samesumMemAlloc(void** ptr, size_t size) {
  return ResultOf([&]() -> absl::Status {
    RETURN_IF_ERROR(Put<void*>(ptr, nullptr));
    ASSIGN_OR_RETURN(*ptr, AllocateShared(Count(size)));
    return absl::OkStatus();
  });
}

samesumResult_t samesumMemFree(void* ptr) {
  return ResultOf([&] { return FreeShared(ptr); });
}

samesumResult_t samesumBarrier(samesumComm_t comm) {
  return On(comm, [](Communicator& c) { return c.Barrier(); });
}

samesumResult_t samesumAllReduceOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                         samesumDataType_t datatype, samesumRedOp_t op,
                                         samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), {}, stream);
  });
}

samesumResult_t samesumReduceOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op, int root,
                                      samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root, {},
                    stream);
  });
}

samesumResult_t samesumReduceScatterOnStream(const void* sendbuff, void* recvbuff, size_t recvcount,
                                             samesumDataType_t datatype, samesumRedOp_t op,
                                             samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op), {},
                           stream);
  });
}

samesumResult_t samesumAllGatherOnStream(const void* sendbuff, void* recvbuff, size_t sendcount,
                                         samesumDataType_t datatype, samesumComm_t comm,
                                         samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllGather(sendbuff, recvbuff, Count(sendcount), Type(datatype), stream);
  });
}

samesumResult_t samesumBroadcastOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                         samesumDataType_t datatype, int root, samesumComm_t comm,
                                         samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.Broadcast(sendbuff, recvbuff, Count(count), Type(datatype), root, stream);
  });
}

samesumResult_t samesumAllToAllOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                        samesumDataType_t datatype, samesumComm_t comm,
                                        samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllToAll(sendbuff, recvbuff, Count(count), Type(datatype), stream);
  });
}

samesumResult_t samesumAllReduceLeavesOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                               size_t leaves, samesumDataType_t datatype,
                                               samesumRedOp_t op, samesumComm_t comm,
                                               samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op),
                       Count(leaves), stream);
  });
}

samesumResult_t samesumReduceLeavesOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                            size_t leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, int root, samesumComm_t comm,
                                            samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.Reduce(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root,
                    Count(leaves), stream);
  });
}

samesumResult_t samesumReduceScatterLeavesOnStream(const void* sendbuff, void* recvbuff,
                                                   size_t recvcount, size_t leaves,
                                                   samesumDataType_t datatype, samesumRedOp_t op,
                                                   samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatter(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op),
                           Count(leaves), stream);
  });
}

samesumResult_t samesumAllReduceAsync(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op,
                                      samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduceAsync(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op),
                            stream);
  });
}

samesumResult_t samesumReduceAsync(const void* sendbuff, void* recvbuff, size_t count,
                                   samesumDataType_t datatype, samesumRedOp_t op, int root,
                                   samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceAsync(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root,
                         stream);
  });
}

samesumResult_t samesumReduceScatterAsync(const void* sendbuff, void* recvbuff, size_t recvcount,
                                          samesumDataType_t datatype, samesumRedOp_t op,
                                          samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatterAsync(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op),
                                stream);
  });
}

samesumResult_t samesumAllGatherAsync(const void* sendbuff, void* recvbuff, size_t sendcount,
                                      samesumDataType_t datatype, samesumComm_t comm,
                                      samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllGatherAsync(sendbuff, recvbuff, Count(sendcount), Type(datatype), stream);
  });
}

samesumResult_t samesumBroadcastAsync(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, int root, samesumComm_t comm,
                                      samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.BroadcastAsync(sendbuff, recvbuff, Count(count), Type(datatype), root, stream);
  });
}

samesumResult_t samesumAllToAllAsync(const void* sendbuff, void* recvbuff, size_t count,
                                     samesumDataType_t datatype, samesumComm_t comm,
                                     samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllToAllAsync(sendbuff, recvbuff, Count(count), Type(datatype), stream);
  });
}

samesumResult_t samesumAllReduceLeavesAsync(const void* sendbuff, void* recvbuff, size_t count,
                                            const size_t* leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, samesumComm_t comm,
                                            samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.AllReduceAsync(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), stream,
                            Counts(leaves, c.size()));
  });
}

samesumResult_t samesumReduceLeavesAsync(const void* sendbuff, void* recvbuff, size_t count,
                                         const size_t* leaves, samesumDataType_t datatype,
                                         samesumRedOp_t op, int root, samesumComm_t comm,
                                         samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceAsync(sendbuff, recvbuff, Count(count), Type(datatype), Operation(op), root,
                         stream, Counts(leaves, c.size()));
  });
}

samesumResult_t samesumReduceScatterLeavesAsync(const void* sendbuff, void* recvbuff,
                                                size_t recvcount, const size_t* leaves,
                                                samesumDataType_t datatype, samesumRedOp_t op,
                                                samesumComm_t comm, samesumStream_t stream) {
  return On(comm, [&](Communicator& c) {
    return c.ReduceScatterAsync(sendbuff, recvbuff, Count(recvcount), Type(datatype), Operation(op),
                                stream, Counts(leaves, c.size()));
  });
}

samesumResult_t samesumCommSynchronize(samesumComm_t comm) {
  return On(comm, [](Communicator& c) { return c.Synchronize(); });
}

// NOLINTNEXTLINE(readability-identifier-naming)
samesumResult_t samesumCommGetAsyncError(samesumComm_t comm, samesumResult_t* asyncError) {
  return On(comm, [&](Communicator& c) {
    return Put(asyncError, ResultOf([&] { return c.AsyncError(); }));
  });
}

}  // extern "C"
