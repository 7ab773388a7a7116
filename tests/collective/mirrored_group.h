#ifndef SAMESUM_TESTS_COLLECTIVE_MIRRORED_GROUP_H_
#define SAMESUM_TESTS_COLLECTIVE_MIRRORED_GROUP_H_

#include <memory>
#include <string>
#include <vector>

#include "collective/arguments.h"
#include "samesum/communicator.h"
#include "tests/support/mirror.h"

namespace samesum {

// Takes host buffers, and makes each call with copies of them on a GPU.
class MirroredGroup final : public Communicator {
 public:
  MirroredGroup(std::unique_ptr<Communicator> group, int gpu)
      : group_(std::move(group)), gpu_(gpu) {}

  int rank() const override { return group_->rank(); }
  int size() const override { return group_->size(); }
  std::string WhyNoNccl() const override { return group_->WhyNoNccl(); }
  int64_t sent_bytes() const override { return group_->sent_bytes(); }
  absl::Status Barrier() override { return group_->Barrier(); }
  void SetTimeout(std::chrono::milliseconds timeout) override { group_->SetTimeout(timeout); }
  void Abort() override { group_->Abort(); }

  absl::Status AllReduce(const void* send, void* receive, int64_t count, DataType type, Op op,
                         Leaves leaves, Stream /*stream*/) override {
    const Mirror on = For({Kind::kAllReduce, type, op, {}, 0, count}, {send}, receive, leaves);
    return group_->AllReduce(on(send), on(receive), count, type, op, leaves, kStream);
  }

  absl::Status Reduce(const void* send, void* receive, int64_t count, DataType type, Op op,
                      int root, Leaves leaves, Stream /*stream*/) override {
    const Mirror on = For({Kind::kReduce, type, op, {}, root, count}, {send}, receive, leaves);
    return group_->Reduce(on(send), on(receive), count, type, op, root, leaves, kStream);
  }

  absl::Status ReduceScatter(const void* send, void* receive, int64_t count, DataType type, Op op,
                             Leaves leaves, Stream /*stream*/) override {
    const Mirror on = For({Kind::kReduceScatter, type, op, {}, 0, count}, {send}, receive, leaves);
    return group_->ReduceScatter(on(send), on(receive), count, type, op, leaves, kStream);
  }

  absl::Status SumSubtrees(std::span<const float* const> sums, float* receive, int64_t count,
                           std::span<const int64_t> cuts, Stream /*stream*/) override {
    const Mirror on = For({Kind::kAllReduce, DataType::kFloat32, {}, {}, 0, count},
                          {sums.begin(), sums.end()}, receive);
    return group_->SumSubtrees(Mirrored(on, sums), on(receive), count, cuts, kStream);
  }

  absl::Status ScatterSubtrees(std::span<const float* const> sums, float* receive, int64_t count,
                               std::span<const int64_t> cuts, Stream /*stream*/) override {
    const Mirror on = For({Kind::kReduceScatter, DataType::kFloat32, {}, {}, 0, count},
                          {sums.begin(), sums.end()}, receive);
    return group_->ScatterSubtrees(Mirrored(on, sums), on(receive), count, cuts, kStream);
  }

  absl::Status AllGather(const void* send, void* receive, int64_t count, DataType type,
                         Stream /*stream*/) override {
    const Mirror on = For({Kind::kAllGather, type, {}, {}, 0, count}, {send}, receive);
    return group_->AllGather(on(send), on(receive), count, type, kStream);
  }

  absl::Status Broadcast(const void* send, void* receive, int64_t count, DataType type, int root,
                         Stream /*stream*/) override {
    const Mirror on = For({Kind::kBroadcast, type, {}, {}, root, count}, {send}, receive);
    return group_->Broadcast(on(send), on(receive), count, type, root, kStream);
  }

  absl::Status AllToAll(const void* send, void* receive, int64_t count, DataType type,
                        Stream /*stream*/) override {
    const Mirror on = For({Kind::kAllToAll, type, {}, {}, 0, count}, {send}, receive);
    return group_->AllToAll(on(send), on(receive), count, type, kStream);
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Split(int color, int key) override {
    ASSIGN_OR_RETURN(auto part, group_->Split(color, key));
    return part ? std::make_unique<MirroredGroup>(std::move(part), gpu_) : nullptr;
  }

 private:
  using Kind = collective::Kind;
  static constexpr CUstream_st* kStream = nullptr;

  static std::vector<const float*> Mirrored(const Mirror& on, std::span<const float* const> sums) {
    std::vector<const float*> there(sums.begin(), sums.end());
    for (const float*& sum : there) sum = on(sum);
    return there;
  }

  Mirror For(const collective::Call& call, const std::vector<const void*>& inputs, void* output,
             Leaves leaves = {}) const {
    collective::Extents extents;
    if (collective::CheckCall(call, size()).ok())
      extents = collective::ExtentsOf(call, rank(), size(), leaves.value_or(1));
    std::vector<Mirror::Array> arrays = {{static_cast<const char*>(output), extents.received}};
    for (const void* input : inputs)
      arrays.emplace_back(static_cast<const char*>(input), extents.sent);
    return {{OrDie(Gpu::Open(gpu_)), kStream}, arrays};
  }

  const std::unique_ptr<Communicator> group_;
  const int gpu_;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_COLLECTIVE_MIRRORED_GROUP_H_
