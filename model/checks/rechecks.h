#ifndef SAMESUM_MODEL_CHECKS_RECHECKS_H_
#define SAMESUM_MODEL_CHECKS_RECHECKS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/graph/threads.h"
#include "model/train/layout.h"

namespace samesum {

// Makes NaNs canonical, and writes the digest of each block of `values` by the device's next Wait.
void HashInShares(const Device& device, const PassThreads& threads, std::span<float> values,
                  uint64_t* digests);

// Holds what one worker has computed to what it computes when it does the same again. Each call
// waits for the device. Not thread-safe.
class Rechecks {
 public:
  // The references must outlive the object.
  Rechecks(const Layout& layout, const Device& device, PassThreads threads);

  // Starts a run of a step.
  void Clear();

  // `write` must give the copy of `block` at `first` the values that it has now.
  void Repeat(const Layout::Block& block, float* first, absl::FunctionRef<void()> write);
  void Compare(const std::string& tensor, std::span<float> counted, std::span<float> again);

  // The first difference.
  const absl::StatusOr<std::optional<v1::Divergence>>& outcome() const { return outcome_; }

 private:
  bool searching() const { return outcome_.ok() && !*outcome_; }
  uint64_t DigestOf(std::span<float> values);

  const Device& device_;
  const PassThreads threads_;
  std::vector<uint64_t> block_digests_;
  std::vector<uint64_t> array_digests_;
  absl::StatusOr<std::optional<v1::Divergence>> outcome_ = std::nullopt;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_RECHECKS_H_
