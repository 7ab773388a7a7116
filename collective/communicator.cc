#include "samesum/communicator.h"

#include <cstring>
#include <map>
#include <numeric>

#include "collective/arguments.h"
#include "collective/engine.h"
#include "collective/gpu/gpu_rank.h"
#include "collective/schedule.h"
#include "collective/secret.h"
#include "kernels/digest.h"
#include "kernels/tree.h"

namespace samesum {
namespace collective {
namespace {

constexpr int kMaxRanks = 1 << 20;

// So that it can be added to a clock.
std::chrono::milliseconds Bounded(std::chrono::milliseconds timeout) {
  return std::clamp<std::chrono::milliseconds>(timeout, std::chrono::milliseconds(1),
                                               std::chrono::years(100));
}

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

  absl::Status FirstBarrier() { return mesh_.WithRouteAdvice(Barrier()); }

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }
  int64_t sent_bytes() const override { return engine_.sent_bytes() + gpu_.sent_bytes(); }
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
    Call call{Kind::kAllReduce, DataType::kFloat32, Op::kSum, Input::kSubtrees, 0, count};
    call.over_nccl = stream && gpu_.uses_nccl() ? 1 : 0;
    if (const absl::Status sound = CheckCall(call, size()); !sound.ok()) return Refuse(call, sound);
    int64_t subtrees = -1;
    if (NoteCuts(call, cuts)) {
      subtrees = 0;
      ForEachSubtree({cuts[rank()], cuts[rank() + 1]}, cuts.back(), [&](Range) { ++subtrees; });
    }
    call.fault =
        CheckBuffers(call, rank(), size(), nullptr, subtrees == std::ssize(sums) ? 0 : -1, receive);
    for (const float* sum : sums) {
      if (call.fault == Fault::kNone)
        call.fault = CheckBuffers(call, rank(), size(), sum, 1, receive);
    }
    inputs_.assign(sums.begin(), sums.end());
    const Buffers buffers{inputs_, receive};
    if (call.fault == Fault::kNone && stream)
      call.fault = gpu_.CheckBuffers(buffers, ExtentsOf(call, rank(), size(), 1));
    if (call.fault != Fault::kNone) return Refuse(call, Invalid("%s", FaultText(call.fault)));
    return Deliver(call, cuts, buffers, 1, stream);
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

  absl::Status Barrier() override { return Run({}, {}, {}, {}); }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color, int key) override {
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
    RETURN_IF_ERROR(Run({Kind::kSplit}, {}, {}, {}));
    return color < 0 ? nullptr : *std::move(part);
  }

  void SetTimeout(std::chrono::milliseconds timeout) override {
    options_.timeout = Bounded(timeout);
  }

  void Abort() override { waiter_.Abort(); }

 private:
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
    if (leaves) call.input = Input::kLeaves;
    call.over_nccl = stream && gpu_.uses_nccl() ? 1 : 0;
    if (const absl::Status sound = CheckCall(call, size()); !sound.ok()) return Refuse(call, sound);
    call.fault = CheckBuffers(call, rank(), size(), send, leaves.value_or(1), receive);
    const Buffers buffers{{&send, 1}, receive};
    if (call.fault == Fault::kNone && stream) {
      call.fault = gpu_.CheckBuffers(buffers, ExtentsOf(call, rank(), size(), leaves.value_or(1)));
    }
    if (call.fault != Fault::kNone) return Refuse(call, Invalid("%s", FaultText(call.fault)));

    std::vector<int64_t> cuts;
    if (leaves) {
      ASSIGN_OR_RETURN(cuts, GatherFor(call, *leaves));
      cuts.insert(cuts.begin(), 0);
      std::partial_sum(cuts.begin(), cuts.end(), cuts.begin());
      if (!NoteCuts(call, cuts)) {
        return Invalid("the ranks hold %d leaves, but there must be from 1 to %d", cuts.back(),
                       kMaxLeaves);
      }
    }
    return Deliver(call, cuts, buffers, leaves.value_or(1), stream);
  }

  // Does a call whose arguments are sound. Each input holds `leaves` leaves.
  absl::Status Deliver(const Call& call, std::span<const int64_t> cuts, const Buffers& buffers,
                       int64_t leaves, Stream stream) {
    const auto on_host = [&](const Buffers& host) {
      RETURN_IF_ERROR(Run(call, call, cuts, host));
      if (call.kind == Kind::kBroadcast && rank() == call.root && host.inputs[0] != host.output &&
          call.count > 0) {
        std::memcpy(host.output, host.inputs[0], call.count * SizeOf(call.type));
      }
      return absl::OkStatus();
    };
    if (!stream) return on_host(buffers);
    if (!gpu_.uses_nccl())
      return gpu_.RunStaged(buffers, ExtentsOf(call, rank(), size(), leaves), *stream, on_host);
    // NCCL would hang on ranks that disagree, so they compare calls first. They meet again
    // afterwards, so that a rank that is gone in between is known to have failed.
    RETURN_IF_ERROR(Run(call, {}, {}, {}));
    RETURN_IF_ERROR(gpu_.RunOverNccl(call, cuts, buffers, *stream));
    return Run(call, {}, {}, {});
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
    RETURN_IF_ERROR(Run(call, {}, {}, {}));
    return why;
  }

  // An all-gather that is a part of `call`.
  template <typename T>
  absl::StatusOr<std::vector<T>> GatherFor(const Call& call, const T& value) {
    std::vector<T> values(size());
    const void* const send = &value;
    RETURN_IF_ERROR(
        Run(call, {.kind = Kind::kAllGather, .count = sizeof(T)}, {}, {{&send, 1}, values.data()}));
    return values;
  }

  absl::Status Run(const Call& announced, const Call& done, std::span<const int64_t> cuts,
                   const Buffers& buffers) {
    constexpr size_t kMostPlans = 256;
    auto found = plans_.find(done);
    if (found == plans_.end()) {
      absl::StatusOr<Plan> plan = MakePlan(hierarchy_, rank(), done, cuts, mesh_.link_bytes);
      if (!plan.ok()) return Refuse(announced, plan.status());
      // A plan's size grows with the ranks.
      if (plans_.size() >= std::clamp<size_t>(kMostPlans * 16 / size(), 8, kMostPlans))
        plans_.clear();
      found = plans_.emplace(done, *std::move(plan)).first;
    }
    return engine_.Run(announced, found->second, buffers);
  }

  const Mesh mesh_;
  GroupOptions options_;
  const std::string key_;
  const Hierarchy hierarchy_{mesh_.hosts};
  Waiter waiter_{mesh_, options_};
  Engine engine_{mesh_, waiter_};
  GpuRank gpu_{options_, waiter_};
  std::map<Call, Plan> plans_;
  std::vector<const void*> inputs_;
  int splits_ = 0;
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
