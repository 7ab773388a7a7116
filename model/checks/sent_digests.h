#ifndef SAMESUM_MODEL_CHECKS_SENT_DIGESTS_H_
#define SAMESUM_MODEL_CHECKS_SENT_DIGESTS_H_

#include <cstdint>
#include <vector>

#include "model/train/step_context.h"
#include "model/train/subtree_sums.h"

namespace samesum {

// The digests of the sums that a replica sends to its peers. Where passes are shared, the
// all-reduce overwrites the only copy, and these are what can show later who contributed something
// else.
class SentDigests {
 public:
  // `context` must outlive the object.
  explicit SentDigests(const StepContext& context);

  // Each part of the `sums` comes here before it travels. The digests are there after the device's
  // next Wait.
  void Hash(Range part, const SubtreeSums& sums);
  void AddTo(Evidence& evidence, const SubtreeSums& sums) const;

 private:
  bool wanted() const { return context_.layout.shared && context_.in_stages(); }

  struct Hashed {
    const Layout::Array* array;
    Range blocks;
  };

  const StepContext& context_;
  std::vector<Hashed> arrays_;
  int64_t blocks_ = 0;  // For each subtree.
  std::vector<uint64_t> digests_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_SENT_DIGESTS_H_
