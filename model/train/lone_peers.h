#ifndef SAMESUM_MODEL_TRAIN_LONE_PEERS_H_
#define SAMESUM_MODEL_TRAIN_LONE_PEERS_H_

#include <cstring>

#include "model/train/peers.h"

namespace samesum {

// For a replica that holds every grain.
class LonePeers final : public Peers {
 public:
  explicit LonePeers(int workers) : workers_(workers) {}

  int rank() const override { return 0; }
  std::span<const int> workers() const override { return {&workers_, 1}; }

  absl::Status Sum(std::span<const int64_t> /*cuts*/, std::span<float* const> /*sums*/,
                   int64_t /*n*/) override {
    return absl::OkStatus();
  }

  absl::Status ScatterSum(std::span<const int64_t> /*cuts*/, std::span<float* const> /*sums*/,
                          float* /*own*/, int64_t /*n*/) override {
    return NoShards();
  }
  absl::Status GatherSlices(const float* /*own*/, float* /*all*/, int64_t /*n*/) override {
    return NoShards();
  }

  absl::Status AllGather(const void* own, void* all, int64_t bytes) override {
    std::memcpy(all, own, bytes);
    return absl::OkStatus();
  }

  absl::Status Broadcast(void* /*data*/, int64_t /*bytes*/, int /*root*/) override {
    return absl::OkStatus();
  }
  absl::Status Total(std::span<int64_t> /*counts*/) override { return absl::OkStatus(); }

 private:
  static absl::Status NoShards() { return absl::InternalError("a lone replica has no shards"); }

  int workers_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_LONE_PEERS_H_
