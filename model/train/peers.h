#ifndef SAMESUM_MODEL_TRAIN_PEERS_H_
#define SAMESUM_MODEL_TRAIN_PEERS_H_

#include <absl/status/status.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace samesum {

// The replicas that take a step together, as one of them sees them. All make the same calls in the
// same order. Only the calls on floats work on the device's memory.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual int rank() const = 0;
  // By rank.
  virtual std::span<const int> workers() const = 0;

  // Rank r has the grains from cuts[r] up to cuts[r + 1]. `sums` has an array of `n` for each
  // subtree of this replica's run, and at least one. Afterwards the first holds the tree over all.
  // On a GPU this is only queued, up to the device's next Join.
  virtual absl::Status Sum(std::span<const int64_t> cuts, std::span<float* const> sums,
                           int64_t n) = 0;

  // The same for sums with a slice of `n` for each rank, of which this one gets its `own`. `sums`
  // may be empty.
  virtual absl::Status ScatterSum(std::span<const int64_t> cuts, std::span<float* const> sums,
                                  float* own, int64_t n) = 0;
  // The reverse: `all` gets each rank's slice. It is queued likewise.
  virtual absl::Status GatherSlices(const float* own, float* all, int64_t n) = 0;

  // Waits for the sums that are queued, under the peers' deadline and not the device's.
  virtual absl::Status AwaitSums() { return absl::OkStatus(); }

  virtual absl::Status AllGather(const void* own, void* all, int64_t bytes) = 0;
  virtual absl::Status Broadcast(void* data, int64_t bytes, int root) = 0;
  // Adds up all replicas' `counts`, which wrap.
  virtual absl::Status Total(std::span<int64_t> counts) = 0;

  // Completes `values`, of which each is all zero bits on every replica but one.
  template <typename T>
  absl::Status Merge(std::span<T> values) {
    if (values.empty()) return absl::OkStatus();
    std::vector<int64_t> words((values.size_bytes() + 7) / 8);
    std::memcpy(words.data(), values.data(), values.size_bytes());
    absl::Status status = Total(words);
    std::memcpy(static_cast<void*>(values.data()), words.data(), values.size_bytes());
    return status;
  }

  int size() const { return static_cast<int>(workers().size()); }
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PEERS_H_
