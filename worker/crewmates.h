#ifndef SAMESUM_WORKER_CREWMATES_H_
#define SAMESUM_WORKER_CREWMATES_H_

#include "model/peers.h"
#include "samesum/communicator.h"

namespace samesum {

// Where to cut `grains` grains for processes with so many `workers` each. No worker gets more than
// its fair share, rounded up. Within that, cuts are as round as they can be, since each subtree of
// a run is one more array to send.
std::vector<int64_t> CutGrains(int64_t grains, std::span<const int> workers);

// The worker processes of one crew, as ranks of a group.
class Crewmates final : public Peers {
 public:
  // `workers` is by rank. With a `stream`, the sums are on a GPU.
  Crewmates(std::unique_ptr<Communicator> group, std::vector<int> workers,
            Communicator::Stream stream)
      : group_(std::move(group)), workers_(std::move(workers)), stream_(stream) {}

  Communicator& group() const { return *group_; }

  Range RunOf(int64_t grains) const override;
  absl::Status Sum(int64_t grains, std::span<float* const> sums, int64_t n) override;
  absl::StatusOr<NonFinite> Agree(uint64_t digest, NonFinite counts) override;
  absl::Status Total(std::span<int64_t> counts) override {
    return group_->AllReduce(counts.data(), counts.data(), std::ssize(counts), DataType::kInt64,
                             Op::kSum);
  }

 private:
  const std::unique_ptr<Communicator> group_;
  const std::vector<int> workers_;
  const Communicator::Stream stream_;
};

}  // namespace samesum

#endif  // SAMESUM_WORKER_CREWMATES_H_
