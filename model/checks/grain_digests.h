#ifndef SAMESUM_MODEL_CHECKS_GRAIN_DIGESTS_H_
#define SAMESUM_MODEL_CHECKS_GRAIN_DIGESTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/graph/threads.h"
#include "model/train/layout.h"

namespace samesum {

// One worker's digests of the audited grains that it has computed in a step, as their owner or as
// their auditor. They cover all that a grain adds to the step: its loss and its gradients, or where
// it has no gradient of its own, the two arrays that go into the product with other grains' rows.
class GrainDigests {
 public:
  // The references must outlive the object.
  GrainDigests(const Graph& graph, const Layout& layout, const Device& device, PassThreads threads);

  // Each step starts with Clear and all its Adds. Audits come in the order of their grains.
  void Clear() { audits_.clear(); }
  void Add(int64_t grain, bool owner);

  struct Audit {
    int64_t grain;
    bool owner;
  };
  const std::vector<Audit>& audits() const { return audits_; }

  // Which of the next two a node takes.
  bool HashesRows(int node) const { return layout_.shared || layout_.blocks[node].deferred; }

  // These make NaNs canonical. The digests are there after the device's next Wait.
  // For node 0, `dy` is the rows' losses.
  void HashRows(size_t audit, int node, const View& x, const View& dy);
  // A copy of the node's block.
  void HashBlock(size_t audit, int node, float* first);

  // Cancels with the other side's, if they agree.
  uint64_t BalanceOf(size_t audit) const;
  void AddTo(Evidence& evidence, size_t audit, std::optional<int> thread) const;

 private:
  struct Part {
    std::string tensor;
    Range blocks;  // Among an audit's digests.
  };

  uint64_t* DigestsOf(size_t audit, size_t part) {
    return &digests_[audit * blocks_ + parts_[part].blocks.begin];
  }

  const Graph& graph_;
  const Layout& layout_;
  const Device& device_;
  const PassThreads threads_;
  std::vector<Part> parts_;
  std::vector<size_t> first_parts_;  // By node.
  int64_t blocks_ = 0;               // For each audit.
  std::vector<Audit> audits_;
  std::vector<uint64_t> digests_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_GRAIN_DIGESTS_H_
