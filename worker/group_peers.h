#ifndef SAMESUM_WORKER_GROUP_PEERS_H_
#define SAMESUM_WORKER_GROUP_PEERS_H_

#include <memory>
#include <vector>

#include "kernels/device.h"
#include "model/train/peers.h"
#include "samesum/communicator.h"

namespace samesum {

// The worker processes of one group, as its ranks.
class GroupPeers final : public Peers {
 public:
  // `workers` is by rank. The sums are on `device`, which must outlive the peers.
  GroupPeers(std::unique_ptr<Communicator> group, std::vector<int> workers, const Device& device)
      : group_(std::move(group)), workers_(std::move(workers)), device_(device) {}

  Communicator& group() const { return *group_; }
  // Since the last call.
  int64_t TakeSentBytes() {
    return group_->sent_bytes() - std::exchange(bytes_taken_, group_->sent_bytes());
  }

  int rank() const override { return group_->rank(); }
  std::span<const int> workers() const override { return workers_; }

  absl::Status Sum(std::span<const int64_t> cuts, std::span<float* const> sums,
                   int64_t n) override {
    if (size() == 1) return absl::OkStatus();
    const bool idle = cuts[rank()] == cuts[rank() + 1];
    const std::span<const float* const> own(sums.data(), idle ? 0 : sums.size());
    if (device_.place().gpu == nullptr) return group_->SumSubtrees(own, sums[0], n, cuts);
    return group_->SumSubtreesAsync(own, sums[0], n, cuts, device_.Fork());
  }

  absl::Status ScatterSum(std::span<const int64_t> cuts, std::span<float* const> sums, float* own,
                          int64_t n) override {
    const std::span<const float* const> sent(sums.data(), sums.size());
    if (device_.place().gpu == nullptr) return group_->ScatterSubtrees(sent, own, n, cuts);
    return group_->ScatterSubtreesAsync(sent, own, n, cuts, device_.Fork());
  }

  absl::Status GatherSlices(const float* own, float* all, int64_t n) override {
    if (device_.place().gpu == nullptr) return group_->AllGather(own, all, n, DataType::kFloat32);
    return group_->AllGatherAsync(own, all, n, DataType::kFloat32, device_.Fork());
  }

  absl::Status AwaitSums() override { return group_->Synchronize(); }

  absl::Status AllGather(const void* own, void* all, int64_t bytes) override {
    return group_->AllGather(own, all, bytes, DataType::kUint8);
  }

  absl::Status Broadcast(void* data, int64_t bytes, int root) override {
    return group_->Broadcast(data, data, bytes, DataType::kUint8, root);
  }

  absl::Status Total(std::span<int64_t> counts) override {
    return group_->AllReduce(counts.data(), counts.data(), std::ssize(counts), DataType::kInt64,
                             Op::kSum);
  }

 private:
  const std::unique_ptr<Communicator> group_;
  const std::vector<int> workers_;
  const Device& device_;
  int64_t bytes_taken_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_GROUP_PEERS_H_
