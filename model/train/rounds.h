#ifndef SAMESUM_MODEL_TRAIN_ROUNDS_H_
#define SAMESUM_MODEL_TRAIN_ROUNDS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "model/train/assignment.h"

namespace samesum {

// The order of a sharded step's passes. It changes no bit.
//
// No process has room for a whole gradient, so all take one pass at a time together, which is a
// round, and send each layer's gradient to its owners at once. A round takes the next grains from
// the left. So an owner gets subtrees in their order, and keeps as few sums waiting as a lone
// process would. Each rank has as many grains as its Assignment says, but not those.
class Rounds {
 public:
  // `most` is the number of grains that each rank's pass holds.
  Rounds(const Assignment& assignment, std::span<const int64_t> most);

  // One of the fewest subtrees that cover a round. It takes one reduce-scatter for each unit.
  struct Sum {
    Range grains;
    std::vector<int64_t> cuts;  // Counted from its first grain.
  };
  struct Round {
    Range RunOf(int rank) const { return {cuts[rank], cuts[rank + 1]}; }
    // Those of the rank's run, and for each of the sums, which of them belong to it.
    struct Own {
      std::vector<Range> subtrees;
      std::vector<Range> by_sum;
    };
    Own SubtreesOf(int rank) const;

    int64_t grains = 0;  // Of the step.
    std::vector<int64_t> cuts;
    std::vector<Sum> sums;
  };
  std::span<const Round> all() const { return rounds_; }

  // The most sums that wait at an owner.
  int most_waiting() const { return most_waiting_; }

  // The grain that its rank takes in place of the assignment's `grain`.
  int64_t InPlaceOf(int64_t grain) const;

 private:
  const Assignment& assignment_;
  std::vector<Round> rounds_;
  int most_waiting_ = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_ROUNDS_H_
