#ifndef SAMESUM_TESTS_MODEL_NO_PEERS_H_
#define SAMESUM_TESTS_MODEL_NO_PEERS_H_

#include "model/peers.h"

namespace samesum {

// A replica that holds every grain.
class NoPeers final : public Peers {
 public:
  Range RunOf(int64_t grains) const override { return {0, grains}; }
  absl::Status Sum(int64_t /*grains*/, std::span<float* const> /*sums*/, int64_t /*n*/) override {
    return absl::OkStatus();
  }
  absl::StatusOr<NonFinite> Agree(uint64_t /*digest*/, NonFinite counts) override { return counts; }
  absl::Status Total(std::span<int64_t> /*counts*/) override { return absl::OkStatus(); }
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_NO_PEERS_H_
