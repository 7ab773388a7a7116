// Where to cut a step's grains among ranks of unequal speed.

#ifndef SAMESUM_MODEL_TRAIN_SPEED_CUTS_H_
#define SAMESUM_MODEL_TRAIN_SPEED_CUTS_H_

#include <cstdint>
#include <span>
#include <vector>

namespace samesum {

struct RankSpeed {
  // For a run of so many grains.
  double Seconds(int64_t grains) const;

  double grain_seconds = 0;  // In one lane. Infinite if it is not known.
  int lanes = 1;             // Grains that it computes side by side.
  // The grains of a pass, if its memory was sized for the partial sums of such passes. Else zero.
  int64_t pass_grains = 0;
  int64_t spare_sums = 0;  // That it has room for besides.
};

// Until the last rank is through.
double StepSeconds(std::span<const int64_t> cuts, std::span<const RankSpeed> speeds);

// The roundest cuts that are nearly the fastest, since each subtree of a run is one more array to
// send. No rank has more sums waiting than with all grains, or with its run in `even`, but for its
// spare ones. Some speed must be known.
std::vector<int64_t> CutBySpeed(std::span<const RankSpeed> speeds, std::span<const int64_t> even);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_SPEED_CUTS_H_
