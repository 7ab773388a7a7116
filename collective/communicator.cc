#include "samesum/communicator.h"

#include <cstring>
#include <map>
#include <numeric>

#include "collective/arguments.h"
#include "collective/call_queue.h"
#include "collective/engine.h"
#include "collective/gpu/gpu_rank.h"
#include "collective/messenger.h"
#include "collective/schedule.h"
#include "collective/secret.h"
#include "kernels/digest.h"
#include "kernels/tree.h"

namespace samesum {
namespace collective {
namespace {

constexpr int kMaxRanks = 1 << 20;

class Group final : public Communicator {
 public:
  static absl::StatusOr<std::unique_ptr<Group>> Form(Rendezvous& rendezvous, GroupOptions options) {
    ASSIGN_OR_RETURN(Mesh mesh, Mesh::Connect(rendezvous, options));
    options.store = nullptr;
    std::unique_ptr<Group> group(new Group(std::move(mesh), std::move(options), rendezvous.key()));
    // This also connects the links by which news of a failure will travel.
    RETURN_IF_ERROR(group->mesh_.WithRouteAdvice(group->gpu_.Connect(*group)));
    return group;
  }

  ~Group() override { started_.Drain(); }

  absl::Status FirstBarrier() { return mesh_.WithRouteAdvice(Barrier()); }

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }
  int64_t sent_bytes() const override {
    return engine_.sent_bytes() + gpu_.sent_bytes() + messenger_.sent_bytes();
  }
  std::string WhyNoNccl() const override { return gpu_.why_no_nccl(); }

  absl::Status AllReduce(const void* send, void* receive, int64_t count, DataType type, Op op,
                         Leaves leaves, Stream stream) override {
    return Perform({.kind = Kind::kAllReduce, .type = type, .op = op, .count = count}, send,
                   receive, stream, leaves);
  }

  absl::Status Reduce(const void* send, void* receive, int64_t count, DataType type, Op op,
                      int root, Leaves leaves, Stream stream) override {
    return Perform({.kind = Kind::kReduce, .type = type, .op = op, .root = root, .count = count},
                   send, receive, stream, leaves);
  }

  absl::Status ReduceScatter(const void* send, void* receive, int64_t count, DataType type, Op op,
                             Leaves leaves, Stream stream) override {
    return Perform({.kind = Kind::kReduceScatter, .type = type, .op = op, .count = count}, send,
                   receive, stream, leaves);
  }

  absl::Status SumSubtrees(std::span<const float* const> sums, float* receive, int64_t count,
                           std::span<const int64_t> cuts, Stream stream) override {
    return PerformOnSubtrees(Kind::kAllReduce, sums, receive, count, cuts, stream);
  }

  absl::Status ScatterSubtrees(std::span<const float* const> sums, float* receive, int64_t count,
                               std::span<const int64_t> cuts, Stream stream) override {
    return PerformOnSubtrees(Kind::kReduceScatter, sums, receive, count, cuts, stream);
  }

  absl::Status AllGather(const void* send, void* receive, int64_t count, DataType type,
                         Stream stream) override {
    return Perform({.kind = Kind::kAllGather, .type = type, .count = count}, send, receive, stream);
  }

  absl::Status Broadcast(const void* send, void* receive, int64_t count, DataType type, int root,
                         Stream stream) override {
    return Perform({.kind = Kind::kBroadcast, .type = type, .root = root, .count = count}, send,
                   receive, stream);
  }

  absl::Status AllToAll(const void* send, void* receive, int64_t count, DataType type,
                        Stream stream) override {
    return Perform({.kind = Kind::kAllToAll, .type = type, .count = count}, send, receive, stream);
  }

  absl::Status Gather(const void* send, void* receive, int64_t count, DataType type,
                      int root) override {
    return Perform({.kind = Kind::kGather, .type = type, .root = root, .count = count}, send,
                   receive, {});
  }

  absl::Status Scatter(const void* send, void* receive, int64_t count, DataType type,
                       int root) override {
    return Perform({.kind = Kind::kScatter, .type = type, .root = root, .count = count}, send,
                   receive, {});
  }

  absl::StatusOr<std::unique_ptr<Request>> Start(Calls calls) override {
    if (!calls) return Invalid("there are no calls to start");
    return started_.Push([this, calls = std::move(calls)] { return calls(*this); });
  }

  absl::StatusOr<std::unique_ptr<Request>> StartSend(const void* send, int64_t count, DataType type,
                                                     int to, int tag) override {
    return messenger_.Start(/*sends=*/true, const_cast<void*>(send), count, type, to, tag);
  }

  absl::StatusOr<std::unique_ptr<Request>> StartReceive(void* receive, int64_t count, DataType type,
                                                        int from, int tag) override {
    return messenger_.Start(/*sends=*/false, receive, count, type, from, tag);
  }

  absl::Status Barrier() override {
    RETURN_IF_ERROR(Synchronize());
    return Meet({});
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color, int key) override {
    RETURN_IF_ERROR(Synchronize());
    using Wish = std::array<int, 2>;
    ASSIGN_OR_RETURN(const std::vector<Wish> wishes, GatherFor({Kind::kSplit}, Wish{color, key}));
    std::vector<int> members;
    for (int peer = 0; peer < size(); ++peer) {
      if (color < 0 ? peer == rank() : wishes[peer][0] == color) members.push_back(peer);
    }
    std::ranges::stable_sort(members, {}, [&](int peer) { return wishes[peer][1]; });

    // A rank with no color forms a group of its own, since the others need it to swap their infos.
    GroupOptions options = options_;
    options.rank = static_cast<int>(std::ranges::find(members, rank()) - members.begin());
    options.size = static_cast<int>(members.size());
    if (color < 0) options.gpu.reset();
    SplitRendezvous rendezvous(*this, members,
                               Prove(key_, absl::StrFormat("split %d %d", ++splits_, color)));
    // Until the new group stands, only the old one can tell that a rank has died.
    options.should_stop = [this] { return !waiter_.CheckAllAreThere().ok(); };
    absl::StatusOr<std::unique_ptr<Group>> part = Form(rendezvous, options);
    if (!part.ok()) {
      for (int look = 0; look < 15 && !options.should_stop(); ++look)
        std::this_thread::sleep_for(kLookInterval);
      return waiter_.Fail(
          Within(absl::StrFormat("in the new group of color %d", color), part.status()));
    }
    (*part)->options_.should_stop = options_.should_stop;
    RETURN_IF_ERROR(Meet({Kind::kSplit}));
    return color < 0 ? nullptr : *std::move(part);
  }

  void SetTimeout(std::chrono::milliseconds timeout) override {
    options_.timeout = Bounded(timeout);
    waiter_.SetTimeout(options_.timeout);
  }

  void Abort() override { waiter_.Abort(); }

  absl::Status AllReduceAsync(const void* send, void* receive, int64_t count, DataType type, Op op,
                              GpuStream stream, LeavesByRank leaves) override {
    return Queue({.kind = Kind::kAllReduce, .type = type, .op = op, .count = count}, send, receive,
                 stream, leaves);
  }

  absl::Status ReduceAsync(const void* send, void* receive, int64_t count, DataType type, Op op,
                           int root, GpuStream stream, LeavesByRank leaves) override {
    return Queue({.kind = Kind::kReduce, .type = type, .op = op, .root = root, .count = count},
                 send, receive, stream, leaves);
  }

  absl::Status ReduceScatterAsync(const void* send, void* receive, int64_t count, DataType type,
                                  Op op, GpuStream stream, LeavesByRank leaves) override {
    return Queue({.kind = Kind::kReduceScatter, .type = type, .op = op, .count = count}, send,
                 receive, stream, leaves);
  }

  absl::Status SumSubtreesAsync(std::span<const float* const> sums, float* receive, int64_t count,
                                std::span<const int64_t> cuts, GpuStream stream) override {
    return QueueOnSubtrees(Kind::kAllReduce, sums, receive, count, cuts, stream);
  }

  absl::Status ScatterSubtreesAsync(std::span<const float* const> sums, float* receive,
                                    int64_t count, std::span<const int64_t> cuts,
                                    GpuStream stream) override {
    return QueueOnSubtrees(Kind::kReduceScatter, sums, receive, count, cuts, stream);
  }

  absl::Status AllGatherAsync(const void* send, void* receive, int64_t count, DataType type,
                              GpuStream stream) override {
    return Queue({.kind = Kind::kAllGather, .type = type, .count = count}, send, receive, stream);
  }

  absl::Status BroadcastAsync(const void* send, void* receive, int64_t count, DataType type,
                              int root, GpuStream stream) override {
    return Queue({.kind = Kind::kBroadcast, .type = type, .root = root, .count = count}, send,
                 receive, stream);
  }

  absl::Status AllToAllAsync(const void* send, void* receive, int64_t count, DataType type,
                             GpuStream stream) override {
    return Queue({.kind = Kind::kAllToAll, .type = type, .count = count}, send, receive, stream);
  }

  absl::Status Synchronize() override {
    started_.Drain();
    return gpu_.Synchronize();
  }
  absl::Status AsyncError() const override { return waiter_.failure(); }

 private:
  using Task = Watchdog::Task;

  // Swaps infos through the whole of the old group.
  class SplitRendezvous final : public Rendezvous {
   public:
    SplitRendezvous(Group& whole, std::vector<int> members, std::string key)
        : whole_(whole), members_(std::move(members)), key_(std::move(key)) {}

    absl::StatusOr<Fields> Swap(const std::string& info) override {
      ASSIGN_OR_RETURN(const auto sizes, whole_.GatherFor({Kind::kSplit}, std::ssize(info)));
      const int64_t longest = std::ranges::max(sizes);
      std::string all(longest * whole_.size(), '\0');
      char* const own = all.data() + longest * whole_.rank();
      info.copy(own, info.size());
      RETURN_IF_ERROR(whole_.AllGather(own, all.data(), longest, DataType::kUint8, {}));
      Fields infos;
      for (const int member : members_)
        infos.push_back(all.substr(longest * member, sizes[member]));
      return infos;
    }

    std::string key() const override { return key_; }

   private:
    Group& whole_;
    const std::vector<int> members_;
    const std::string key_;
  };

  Group(Mesh mesh, GroupOptions options, std::string key)
      : mesh_(std::move(mesh)), options_(std::move(options)), key_(std::move(key)) {}

  absl::Status Perform(Call call, const void* send, void* receive, Stream stream,
                       Leaves leaves = {}) {
    RETURN_IF_ERROR(Synchronize());
    const Buffers buffers{{&send, 1}, receive};
    if (const absl::Status sound = Examine(call, buffers, leaves, stream); !sound.ok())
      return Refuse(call, sound);
    std::vector<int64_t> cuts;
    if (leaves) {
      ASSIGN_OR_RETURN(const std::vector<int64_t> by_rank, GatherFor(call, *leaves));
      ASSIGN_OR_RETURN(cuts, NoteLeaves(call, by_rank));
    }
    return Deliver(call, cuts, buffers, leaves.value_or(1), stream);
  }

  // The watchdog sends the very messages that Perform does, so a peer may do either.
  absl::Status Queue(Call call, const void* send, void* receive, GpuStream stream,
                     LeavesByRank by_rank = {}) {
    started_.Drain();
    RETURN_IF_ERROR(AsyncError());
    const Buffers buffers{{&send, 1}, receive};
    const auto is_count = [](int64_t leaves) { return leaves >= 0 && leaves <= kMaxLeaves; };
    const Leaves leaves = std::ranges::all_of(by_rank, is_count) ? OwnAmong(by_rank) : -1;
    if (const absl::Status sound = Examine(call, buffers, leaves, stream); !sound.ok())
      return RefuseLater(call, sound);
    if (!leaves) return DeliverLater(call, {}, buffers, 1, stream, absl::OkStatus);

    const Task compare = [this, call, given = std::vector(by_rank.begin(), by_rank.end())] {
      return CompareLeaves(call, given);
    };
    const absl::StatusOr<std::vector<int64_t>> cuts = NoteLeaves(call, by_rank);
    if (cuts.ok()) return DeliverLater(call, *cuts, buffers, *leaves, stream, compare);
    gpu_.QueueOnHost(compare);
    return cuts.status();
  }

  absl::Status PerformOnSubtrees(Kind kind, std::span<const float* const> sums, float* receive,
                                 int64_t count, std::span<const int64_t> cuts, Stream stream) {
    RETURN_IF_ERROR(Synchronize());
    Call call{kind, DataType::kFloat32, Op::kSum, Input::kSubtrees, 0, count};
    inputs_.assign(sums.begin(), sums.end());
    const Buffers buffers{inputs_, receive};
    if (const absl::Status sound = ExamineSubtrees(call, cuts, buffers, stream); !sound.ok())
      return Refuse(call, sound);
    return Deliver(call, cuts, buffers, 1, stream);
  }

  absl::Status QueueOnSubtrees(Kind kind, std::span<const float* const> sums, float* receive,
                               int64_t count, std::span<const int64_t> cuts, GpuStream stream) {
    started_.Drain();
    RETURN_IF_ERROR(AsyncError());
    Call call{kind, DataType::kFloat32, Op::kSum, Input::kSubtrees, 0, count};
    inputs_.assign(sums.begin(), sums.end());
    const Buffers buffers{inputs_, receive};
    if (const absl::Status sound = ExamineSubtrees(call, cuts, buffers, stream); !sound.ok())
      return RefuseLater(call, sound);
    return DeliverLater(call, cuts, buffers, 1, stream, absl::OkStatus);
  }

  // These two complete `call`, and say what is wrong with it.
  absl::Status Examine(Call& call, const Buffers& buffers, Leaves leaves, Stream stream) const {
    if (leaves) call.input = Input::kLeaves;
    call.over_nccl = stream && gpu_.uses_nccl() ? 1 : 0;
    RETURN_IF_ERROR(CheckCall(call, size()));
    call.fault =
        CheckBuffers(call, rank(), size(), buffers.inputs[0], leaves.value_or(1), buffers.output);
    return ExamineOnGpu(call, buffers, leaves.value_or(1), stream);
  }

  absl::Status ExamineSubtrees(Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                               Stream stream) const {
    call.over_nccl = stream && gpu_.uses_nccl() ? 1 : 0;
    RETURN_IF_ERROR(CheckCall(call, size()));
    int64_t subtrees = -1;
    if (NoteCuts(call, cuts)) {
      subtrees = 0;
      ForEachSubtree({cuts[rank()], cuts[rank() + 1]}, cuts.back(), [&](Range) { ++subtrees; });
    }
    call.fault = CheckBuffers(call, rank(), size(), nullptr,
                              subtrees == std::ssize(buffers.inputs) ? 0 : -1, buffers.output);
    for (const void* sum : buffers.inputs) {
      if (call.fault == Fault::kNone)
        call.fault = CheckBuffers(call, rank(), size(), sum, 1, buffers.output);
    }
    return ExamineOnGpu(call, buffers, 1, stream);
  }

  absl::Status ExamineOnGpu(Call& call, const Buffers& buffers, int64_t leaves,
                            Stream stream) const {
    if (call.fault == Fault::kNone && stream)
      call.fault = gpu_.Check(buffers, ExtentsOf(call, rank(), size(), leaves), *stream);
    return call.fault == Fault::kNone ? absl::OkStatus() : Invalid("%s", FaultText(call.fault));
  }

  // Does a call whose arguments are sound. Each input holds `leaves` leaves.
  SAMESUM_NO_FRAME absl::Status Deliver(const Call& call, std::span<const int64_t> cuts,
                                        const Buffers& buffers, int64_t leaves, Stream stream) {
    if (!stream) return RunOnHost(call, cuts, buffers);
    if (!gpu_.uses_nccl()) {
      return gpu_.RunStaged(buffers, ExtentsOf(call, rank(), size(), leaves), *stream,
                            [&](const Buffers& host) { return RunOnHost(call, cuts, host); });
    }
    // NCCL would hang on ranks that disagree, so they compare calls first. They meet again
    // afterwards, so that a rank that is gone in between is known to have failed.
    RETURN_IF_ERROR(Meet(call));
    RETURN_IF_ERROR(gpu_.RunOverNccl(call, cuts, buffers, *stream));
    return Meet(call);
  }

  // The same, with the host's part left to the watchdog, which does `first` before it.
  absl::Status DeliverLater(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                            int64_t leaves, GpuStream stream, const Task& first) {
    if (!gpu_.uses_nccl()) {
      return gpu_.QueueStaged(
          buffers, ExtentsOf(call, rank(), size(), leaves), stream,
          [this, call, first, cuts = std::vector(cuts.begin(), cuts.end())](const Buffers& host) {
            RETURN_IF_ERROR(first());
            return RunOnHost(call, cuts, host);
          });
    }
    const Task before = [this, call, first] {
      RETURN_IF_ERROR(first());
      return Meet(call);
    };
    return gpu_.QueueOverNccl(call, cuts, buffers, stream, before,
                              [this, call] { return Meet(call); });
  }

  SAMESUM_NO_FRAME absl::Status RunOnHost(const Call& call, std::span<const int64_t> cuts,
                                          const Buffers& host) {
    RETURN_IF_ERROR(Run(call, call, cuts, host));
    if (call.kind == Kind::kBroadcast && rank() == call.root && host.inputs[0] != host.output &&
        call.count > 0) {
      std::memcpy(host.output, host.inputs[0], call.count * SizeOf(call.type));
    }
    return absl::OkStatus();
  }

  absl::Status CompareLeaves(const Call& call, LeavesByRank given) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> held, GatherFor(call, given[rank()]));
    const auto peer = std::ranges::mismatch(held, given).in1 - held.begin();
    if (peer == size()) return absl::OkStatus();
    return waiter_.Fail(absl::FailedPreconditionError(absl::StrFormat(
        "the ranks disagree: rank %d holds %d leaves, but rank %d was given %d for it", peer,
        held[peer], rank(), given[peer])));
  }

  // Returns the cuts.
  absl::StatusOr<std::vector<int64_t>> NoteLeaves(Call& call, LeavesByRank leaves) const {
    std::vector<int64_t> cuts(leaves.size() + 1);
    std::partial_sum(leaves.begin(), leaves.end(), cuts.begin() + 1);
    if (NoteCuts(call, cuts)) return cuts;
    return Invalid("the ranks hold %d leaves, but there must be from 1 to %d", cuts.back(),
                   kMaxLeaves);
  }

  // Returns false unless `cuts` are the ends of a run for each rank.
  bool NoteCuts(Call& call, std::span<const int64_t> cuts) const {
    if (std::ssize(cuts) != size() + 1 || cuts.front() != 0 || !std::ranges::is_sorted(cuts) ||
        cuts.back() < 1 || cuts.back() > kMaxLeaves) {
      return false;
    }
    call.leaves = static_cast<int32_t>(cuts.back());
    call.runs = CombineDigests({reinterpret_cast<const uint64_t*>(cuts.data()), cuts.size()});
    return true;
  }

  // A refused call is still announced. Otherwise the peers would take this rank's next for it.
  absl::Status Refuse(const Call& call, const absl::Status& why) {
    RETURN_IF_ERROR(Meet(call));
    return why;
  }

  absl::Status RefuseLater(const Call& call, const absl::Status& why) {
    gpu_.QueueOnHost([this, call] { return Meet(call); });
    return why;
  }

  // A barrier, at which all ranks must announce `call`.
  absl::Status Meet(const Call& call) { return Run(call, {}, {}, {}); }

  // An all-gather that is a part of `call`.
  template <typename T>
  absl::StatusOr<std::vector<T>> GatherFor(const Call& call, const T& value) {
    std::vector<T> values(size());
    const void* const send = &value;
    RETURN_IF_ERROR(
        Run(call, {.kind = Kind::kAllGather, .count = sizeof(T)}, {}, {{&send, 1}, values.data()}));
    return values;
  }

  SAMESUM_NO_FRAME absl::Status Run(const Call& announced, const Call& done,
                                    std::span<const int64_t> cuts, const Buffers& buffers) {
    const absl::StatusOr<const Plan*> plan = PlanFor(done, cuts);
    return plan.ok() ? engine_.Run(announced, **plan, buffers) : Refuse(announced, plan.status());
  }

  // Valid until the next use.
  absl::StatusOr<const Plan*> PlanFor(const Call& call, std::span<const int64_t> cuts) {
    constexpr size_t kMostPlans = 256;
    if (const auto found = plans_.find(call); found != plans_.end()) return &found->second;
    ASSIGN_OR_RETURN(Plan plan, MakePlan(hierarchy_, rank(), call, cuts, mesh_.link_bytes));
    // A plan's size grows with the ranks.
    if (plans_.size() >= std::clamp<size_t>(kMostPlans * 16 / size(), 8, kMostPlans))
      plans_.clear();
    return &plans_.emplace(call, std::move(plan)).first->second;
  }

  const Mesh mesh_;
  GroupOptions options_;
  const std::string key_;
  const Hierarchy hierarchy_{mesh_.hosts};
  Waiter waiter_{mesh_, options_};
  Engine engine_{mesh_, waiter_};
  std::map<Call, Plan> plans_;
  std::vector<const void*> inputs_;
  int splits_ = 0;
  // Last, since their threads drive the waiter, the engine and the plans.
  Messenger messenger_{mesh_, waiter_};
  GpuRank gpu_{options_, waiter_};
  CallQueue started_;
};

}  // namespace
}  // namespace collective

absl::StatusOr<std::unique_ptr<Communicator>> Communicator::Join(const GroupOptions& options) {
  if (options.size < 1 || options.size > collective::kMaxRanks) {
    return Invalid("a group has from 1 to %d ranks, not %d", collective::kMaxRanks, options.size);
  }
  if (options.rank < 0 || options.rank >= options.size) {
    return Invalid("the rank must be from 0 to %d, not %d", options.size - 1, options.rank);
  }
  if (options.timeout.count() <= 0) return Invalid("the timeout must be positive");
  if (options.gpu) RETURN_IF_ERROR(Gpu::Open(*options.gpu).status());
  GroupOptions complete = options;
  complete.timeout = collective::Bounded(options.timeout);
  if (options.size == 1) complete.store = NewMemoryStore();
  if (!complete.store) return Invalid("a group of %d ranks needs a store", options.size);

  collective::StoreRendezvous rendezvous(complete);
  ASSIGN_OR_RETURN(auto group,
                   Within("joining the group", collective::Group::Form(rendezvous, complete)));
  rendezvous.Tidy();
  // Now a new group may take the same name.
  RETURN_IF_ERROR(Within("joining the group", group->FirstBarrier()));
  return group;
}

}  // namespace samesum
