#ifndef SAMESUM_MODEL_GRAIN_DIGESTS_H_
#define SAMESUM_MODEL_GRAIN_DIGESTS_H_

#include <string>
#include <vector>

#include "model/evidence.h"
#include "model/layout.h"

namespace samesum {

// One worker's digests of the audited grains that it has computed in a step, as their owner or as
// their auditor. They cover all that a grain adds to the step: its loss, its gradients, and for a
// deferred layer the two arrays that its gradient is made from.
class GrainDigests {
 public:
  // The arguments must outlive the object.
  GrainDigests(const Graph& graph, const Layout& layout, const Device& device);

  // Each step starts with Clear and all its Adds. Audits come in the order of their grains.
  void Clear() { audits_.clear(); }
  void Add(int64_t grain, bool owner);

  struct Audit {
    int64_t grain;
    bool owner;
  };
  const std::vector<Audit>& audits() const { return audits_; }

  // These make NaNs canonical. The digests are there after the device's next Wait.
  void HashKept(size_t audit, int node, int64_t rows, float* x, float* dy);
  void HashSum(size_t audit, float* sum);

  // Cancels with the other side's, if they agree.
  uint64_t BalanceOf(size_t audit) const;
  void Exhibit(size_t audit, int thread, Evidence& evidence) const;

 private:
  struct Part {
    std::string tensor;
    int64_t offset;  // In a flat sum, or -1.
    int64_t size;
    int64_t first_block;
  };

  void Hash(size_t audit, const Part& part, int64_t size, float* values);

  const Graph* graph_;
  const Device* device_;
  std::vector<Part> parts_;
  std::vector<size_t> kept_parts_;  // By node: the part of its input. Its output's is next.
  int64_t blocks_ = 0;              // For each audit.
  std::vector<Audit> audits_;
  std::vector<uint64_t> digests_;
  NonFinite unwanted_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_GRAIN_DIGESTS_H_
