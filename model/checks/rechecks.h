#ifndef SAMESUM_MODEL_CHECKS_RECHECKS_H_
#define SAMESUM_MODEL_CHECKS_RECHECKS_H_

#include <cstdint>
#include <deque>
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

// Holds what one worker has computed to what it computes when it does the same again. No call waits
// for the device. So of a GPU's values, which are gone by then, a finding names only the tensor.
// Not thread-safe.
class Rechecks {
 public:
  // The references must outlive the object.
  Rechecks(const Layout& layout, const Device& device, PassThreads threads);

  // Starts a run of a step.
  void Clear();

  // `write` must give the copy of `block` at `first` the values that it has now.
  void Repeat(const Layout::Block& block, float* first, absl::FunctionRef<void()> write);
  // The same for a copy whose arrays lie apart.
  void Repeat(const Layout::Block& block, absl::FunctionRef<float*(const Layout::Array&)> place_of,
              absl::FunctionRef<void()> write);
  // `tensor` must last until the next Clear.
  void Compare(const std::string& tensor, std::span<float> counted, std::span<float> again);

  // After the device's next Wait.
  std::optional<v1::Divergence> FirstFinding() const;

 private:
  // The digests of the blocks of two copies of a tensor.
  struct Pair {
    const std::string* tensor = nullptr;
    std::vector<uint64_t> counted;
    std::vector<uint64_t> again;
  };

  Pair& NewPair(const std::string& tensor, int64_t size);
  // On a processor the digests are there at once. Returns whether they gave the first finding.
  bool SettleOnHost();

  const Device& device_;
  const PassThreads threads_;
  std::deque<Pair> pairs_;
  size_t waiting_ = 0;  // The first so many are in use.
  std::optional<v1::Divergence> finding_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_RECHECKS_H_
