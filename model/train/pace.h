#ifndef SAMESUM_MODEL_TRAIN_PACE_H_
#define SAMESUM_MODEL_TRAIN_PACE_H_

#include <cstdint>

namespace samesum {

// What a rank tells the others of its work in a step. It travels with the vote.
struct Pace {
  // For its own grains and audits, without waits for peers. With zero it asks for even cuts.
  double seconds = 0;
  // See RankSpeed.
  int64_t pass_grains = 0;
  int64_t spare_sums = 0;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_PACE_H_
