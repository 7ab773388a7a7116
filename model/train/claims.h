#ifndef SAMESUM_MODEL_TRAIN_CLAIMS_H_
#define SAMESUM_MODEL_TRAIN_CLAIMS_H_

#include <algorithm>
#include <mutex>
#include <optional>
#include <vector>

#include "base/range.h"

namespace samesum {

// The grains that a replica's workers have yet to start. Each takes subtrees from the front of its
// own run. One that is through may take them from the back of another's, so that a slow processor
// holds up a step less.
class Claims {
 public:
  explicit Claims(int workers) : runs_(workers) {}

  // Before the workers start. Others may take the worker's grains from `first_shared` on.
  void Reset(size_t worker, Range run, int64_t first_shared) {
    runs_[worker] = {run, first_shared};
  }

  // Both are thread-safe. A subtree has at most `most` grains, which is a power of two, of the
  // step's `grains`. The first gives none that goes past `end`.
  std::optional<Range> TakeOwn(size_t worker, int64_t end, int64_t most, int64_t grains);
  std::optional<Range> TakeOthers(int64_t most);

 private:
  struct Run {
    int64_t shared() const { return left.end - std::max(left.begin, first_shared); }

    Range left;
    int64_t first_shared = 0;
  };

  std::mutex mutex_;
  std::vector<Run> runs_;  // Guarded by mutex_.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_CLAIMS_H_
