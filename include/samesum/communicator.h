// Collectives whose results are the same bits on every run, transport and placement of the ranks.

#ifndef SAMESUM_INCLUDE_SAMESUM_COMMUNICATOR_H_
#define SAMESUM_INCLUDE_SAMESUM_COMMUNICATOR_H_

#include <absl/status/statusor.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "samesum/store.h"
#include "samesum/types.h"

namespace samesum {

// How ranks on one host talk. Between hosts it is TCP or UCX, as docs/collectives.md says.
enum class TransportKind : uint8_t {
  kAuto,  // kThreads if they are in one process, else kSharedMemory.
  kThreads,
  kSharedMemory,
  kUcx,
  kTcp,
};

// From "auto", "threads", "shm", "tcp" or "ucx".
SAMESUM_EXPORT absl::StatusOr<TransportKind> ParseTransportKind(const std::string& name);

struct SAMESUM_EXPORT GroupOptions {
  // Takes the rank, the size and a name from torchrun, mpirun or srun, and all else from the
  // SAMESUM_ variables that docs/collectives.md lists. With no launcher, this is rank 0 of 1.
  static absl::StatusOr<GroupOptions> FromEnvironment();

  int rank = 0;
  int size = 1;
  std::shared_ptr<Store> store;  // A group of one needs none.
  // Groups that form in one store at the same time need different names.
  std::string name;
  // Only who knows this, and can read the store, can join or reach the group's memory.
  std::string secret;
  // How long a rank waits for the others: to join, and at any point in a call.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  TransportKind transport = TransportKind::kAuto;
  // Ranks with different labels count as being on different hosts, even if they are not.
  std::string host;
  // Asked every 20 ms during a wait. If it says true, the call fails as after Abort. While
  // calls are queued, the watchdog's thread asks too.
  std::function<bool()> should_stop;

  // The GPU of this rank's buffers, as CUDA numbers them, for the calls that are given a stream.
  std::optional<int> gpu;
};

// Memory that the other ranks of this host read where it lies, which spares a collective its staged
// copies. It starts as zeros, serves any group, and holds a file descriptor. A forked child shares
// it with its parent.
SAMESUM_EXPORT absl::StatusOr<void*> AllocateShared(int64_t bytes);
// Null is allowed.
SAMESUM_EXPORT absl::Status FreeShared(void* memory);

// Work that goes on in the background. Its buffers are in use until it has ended.
class SAMESUM_EXPORT Request {
 public:
  // Waits first.
  virtual ~Request() = default;

  // Whether it has ended, well or not.
  virtual bool Test() = 0;
  // Returns what the blocking call would have, as often as it is asked. The timeout of a send or a
  // receive counts from here.
  virtual absl::Status Wait() = 0;
  // The other rank of a send or a receive that has ended well. Otherwise negative.
  virtual int peer() const { return -1; }
  // As Test, but waits that long for a yes. The work goes on after a no, and the timeout of a send
  // or a receive does not count meanwhile.
  virtual bool TestWithin(std::chrono::milliseconds longest) = 0;
};

// One rank of a group. All ranks make the same calls in the same order, each from one thread at a
// time. But for the Async and Start ones, a call returns once this rank's result is complete, and
// its buffers are free again.
//
// Counts are in elements. Buffers may have any alignment, and may be null where they are not used.
//
// Arguments that all ranks get wrong alike give InvalidArgument, and the group goes on. Any other
// failure breaks the group: every rank gets an error that names the cause, the output is undefined,
// and later calls fail at once.
//
//   FailedPrecondition   two ranks made different calls
//   Unavailable          a rank is gone, or gave up
//   DeadlineExceeded     a rank did not answer within the timeout
//   Cancelled            this rank gave up
class SAMESUM_EXPORT Communicator {
 public:
  // A reduction adds its leaves in the tree of docs/numerics.md. By default each rank is one leaf.
  // If all ranks give a number of `Leaves`, each `send` holds that many arrays, one after the
  // other, and the result does not depend on how they are spread over the ranks. Some may hold
  // none.
  using Leaves = std::optional<int64_t>;

  // With a stream, the buffers are on this rank's GPU, and the call follows the work that is on
  // that stream. The bits are the same. If all ranks have GPUs of their own, and the transport is
  // kAuto, NCCL moves the bytes, and then all must give a stream or none. Else they pass through
  // the host.
  using Stream = std::optional<GpuStream>;

  // Returns once all ranks have joined.
  static absl::StatusOr<std::unique_ptr<Communicator>> Join(const GroupOptions& options);

  // Leaves the group, once its queued calls have ended. A rank that still waits for this one gets
  // an error.
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Empty if calls on a stream use NCCL.
  virtual std::string WhyNoNccl() const = 0;
  // What this rank has sent to others so far. An all-gather or a broadcast over NCCL counts as a
  // ring.
  virtual int64_t sent_bytes() const = 0;

  // In place if `receive` is `send`.
  virtual absl::Status AllReduce(const void* send, void* receive, int64_t count, DataType type,
                                 Op op, Leaves leaves = {}, Stream stream = {}) = 0;
  // Only the root receives.
  virtual absl::Status Reduce(const void* send, void* receive, int64_t count, DataType type, Op op,
                              int root, Leaves leaves = {}, Stream stream = {}) = 0;
  // A leaf has a block of `count` for each rank, and rank r receives the reduction of block r. In
  // place if `receive` is that block of `send`.
  virtual absl::Status ReduceScatter(const void* send, void* receive, int64_t count, DataType type,
                                     Op op, Leaves leaves = {}, Stream stream = {}) = 0;

  // For those who have added their leaves as far as the tree allows. Rank r has the leaves from
  // cuts[r] up to cuts[r + 1], and `sums` has an array for each of the fewest subtrees that cover
  // them, left to right. `receive` may be one of them.
  virtual absl::Status SumSubtrees(std::span<const float* const> sums, float* receive,
                                   int64_t count, std::span<const int64_t> cuts,
                                   Stream stream = {}) = 0;

  // Block r of `receive` gets rank r's `send`. In place if `send` is this rank's block.
  virtual absl::Status AllGather(const void* send, void* receive, int64_t count, DataType type,
                                 Stream stream = {}) = 0;
  // Only the root sends.
  virtual absl::Status Broadcast(const void* send, void* receive, int64_t count, DataType type,
                                 int root, Stream stream = {}) = 0;
  // Block j of rank i's `send` becomes block i of rank j's `receive`, which may be `send`.
  virtual absl::Status AllToAll(const void* send, void* receive, int64_t count, DataType type,
                                Stream stream = {}) = 0;
  virtual absl::Status Barrier() = 0;

  // A new group of the ranks that give the same `color`, in the order of their `key` and then of
  // their old rank. A negative color gives null. The new group does not depend on this one.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Split(int color, int key) = 0;

  // For queued and later calls, in place of the one that it joined with.
  virtual void SetTimeout(std::chrono::milliseconds timeout) = 0;

  // Ends the calls that are waiting or queued, or the next one. Any thread may call this.
  virtual void Abort() = 0;

  // These only queue the call on `stream`, as NCCL's do. Its buffers are in use until the stream
  // has passed it, and later work on the stream sees the result. Any number may be queued. They run
  // in their order, also on different streams, and a call that blocks first waits for them. Another
  // rank may make the same call in its blocking form. All ranks must queue in the same order, also
  // across groups.
  //
  // A watchdog thread compares the ranks' calls, and keeps a deadline from when the stream reaches
  // each. After a failure it lets the stream run on, over undefined results: ask Synchronize before
  // trusting them. What is wrong with this rank's own arguments is returned at once.
  //
  // Ranks that are threads of one process, and whose GPUs NCCL does not connect, block even here.
  // So does a subclass that leaves these as they are.

  // The number of leaves on each rank, since no rank waits to be told. Empty for one each.
  using LeavesByRank = std::span<const int64_t>;

  virtual absl::Status AllReduceAsync(const void* send, void* receive, int64_t count, DataType type,
                                      Op op, GpuStream stream, LeavesByRank leaves = {}) {
    return AllReduce(send, receive, count, type, op, OwnAmong(leaves), stream);
  }
  virtual absl::Status ReduceAsync(const void* send, void* receive, int64_t count, DataType type,
                                   Op op, int root, GpuStream stream, LeavesByRank leaves = {}) {
    return Reduce(send, receive, count, type, op, root, OwnAmong(leaves), stream);
  }
  virtual absl::Status ReduceScatterAsync(const void* send, void* receive, int64_t count,
                                          DataType type, Op op, GpuStream stream,
                                          LeavesByRank leaves = {}) {
    return ReduceScatter(send, receive, count, type, op, OwnAmong(leaves), stream);
  }
  virtual absl::Status SumSubtreesAsync(std::span<const float* const> sums, float* receive,
                                        int64_t count, std::span<const int64_t> cuts,
                                        GpuStream stream) {
    return SumSubtrees(sums, receive, count, cuts, stream);
  }
  virtual absl::Status AllGatherAsync(const void* send, void* receive, int64_t count, DataType type,
                                      GpuStream stream) {
    return AllGather(send, receive, count, type, stream);
  }
  virtual absl::Status BroadcastAsync(const void* send, void* receive, int64_t count, DataType type,
                                      int root, GpuStream stream) {
    return Broadcast(send, receive, count, type, root, stream);
  }
  virtual absl::Status AllToAllAsync(const void* send, void* receive, int64_t count, DataType type,
                                     GpuStream stream) {
    return AllToAll(send, receive, count, type, stream);
  }

  // Waits until the queued calls have ended and their buffers are free, and returns AsyncError. The
  // timeout also bounds its wait for a stream to reach a call.
  virtual absl::Status Synchronize() { return absl::OkStatus(); }
  // What has broken the group, as far as is known. It does not wait. Any thread may call this.
  virtual absl::Status AsyncError() const { return absl::OkStatus(); }

  // SumSubtrees as a reduce-scatter: each sum has a block of `count` for each rank, and rank r
  // receives the tree over the blocks r.
  virtual absl::Status ScatterSubtrees(std::span<const float* const> /*sums*/, float* /*receive*/,
                                       int64_t /*count*/, std::span<const int64_t> /*cuts*/,
                                       Stream /*stream*/ = {}) {
    return absl::UnimplementedError("this communicator has no ScatterSubtrees");
  }
  virtual absl::Status ScatterSubtreesAsync(std::span<const float* const> sums, float* receive,
                                            int64_t count, std::span<const int64_t> cuts,
                                            GpuStream stream) {
    return ScatterSubtrees(sums, receive, count, cuts, stream);
  }

  // As AllGather, but only the root receives.
  virtual absl::Status Gather(const void* /*send*/, void* /*receive*/, int64_t /*count*/,
                              DataType /*type*/, int /*root*/) {
    return absl::UnimplementedError("this communicator has no Gather");
  }
  // Rank r receives block r of the root's `send`. In place if the root's `receive` is its block.
  virtual absl::Status Scatter(const void* /*send*/, void* /*receive*/, int64_t /*count*/,
                               DataType /*type*/, int /*root*/) {
    return absl::UnimplementedError("this communicator has no Scatter");
  }

  // Has another thread do `calls` on this communicator, after all that was started before. Later
  // collectives wait for them. Another rank may make the same calls without this.
  using Calls = std::function<absl::Status(Communicator&)>;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): an override keeps them.
  virtual absl::StatusOr<std::unique_ptr<Request>> Start(Calls /*calls*/) {
    return absl::UnimplementedError("this communicator has no Start");
  }

  // Messages between two ranks, in host memory. They have no order with the collectives, and any
  // thread may start one at any time. A receive takes the oldest message that has its tag, and
  // both sides must give the same count and type. A send ends only once a receive has taken it.
  // Leaving the group cancels those that are under way.
  static constexpr int kAnyRank = -1;
  virtual absl::StatusOr<std::unique_ptr<Request>> StartSend(const void* /*send*/,
                                                             int64_t /*count*/, DataType /*type*/,
                                                             int /*to*/, int /*tag*/ = 0) {
    return absl::UnimplementedError("this communicator has no messages");
  }
  virtual absl::StatusOr<std::unique_ptr<Request>> StartReceive(void* /*receive*/,
                                                                int64_t /*count*/,
                                                                DataType /*type*/, int /*from*/,
                                                                int /*tag*/ = 0) {
    return absl::UnimplementedError("this communicator has no messages");
  }
  absl::Status Send(const void* send, int64_t count, DataType type, int to, int tag = 0) {
    const auto request = StartSend(send, count, type, to, tag);
    return request.ok() ? (*request)->Wait() : request.status();
  }
  absl::Status Receive(void* receive, int64_t count, DataType type, int from, int tag = 0) {
    const auto request = StartReceive(receive, count, type, from, tag);
    return request.ok() ? (*request)->Wait() : request.status();
  }

 protected:
  // Negative, and so refused, unless there is a number for each rank.
  Leaves OwnAmong(LeavesByRank leaves) const {
    if (leaves.empty()) return std::nullopt;
    return std::ssize(leaves) == size() ? leaves[rank()] : -1;
  }
};

}  // namespace samesum

#endif  // SAMESUM_INCLUDE_SAMESUM_COMMUNICATOR_H_
