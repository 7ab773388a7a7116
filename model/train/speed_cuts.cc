#include "model/train/speed_cuts.h"

#include <algorithm>
#include <limits>

#include "kernels/tree.h"
#include "model/train/partial_sums.h"

namespace samesum {
namespace {

class CutSearch {
 public:
  CutSearch(std::span<const RankSpeed> speeds, std::span<const int64_t> even)
      : speeds_(speeds), even_(even), cuts_(even.size()) {}

  // About the fastest that lie on multiples of `unit`. Empty if none beat `longest` seconds.
  std::vector<int64_t> Fastest(int64_t unit, double longest) {
    constexpr int kHalvings = 20;
    std::vector<int64_t> best;
    double too_short = 0;
    double limit = longest;
    for (int halving = 0; halving < kHalvings; ++halving, limit = (too_short + longest) / 2) {
      if (Deal(unit, limit)) {
        best = cuts_;
        longest = StepSeconds(best, speeds_);
      } else {
        too_short = limit;
      }
    }
    return best;
  }

 private:
  // Each rank in turn takes what it can do in that time. Returns whether that is all.
  bool Deal(int64_t unit, double seconds) {
    for (size_t rank = 0; rank < speeds_.size(); ++rank) {
      const RankSpeed& speed = speeds_[rank];
      const int64_t begin = cuts_[rank];
      // The excess is for the rounding of a time that is a whole number of grains.
      const double rounds =
          std::min(seconds / speed.grain_seconds * (1 + 1e-9), static_cast<double>(grains_));
      int64_t end = std::min(begin + static_cast<int64_t>(rounds) * speed.lanes, grains_);
      if (end < grains_) end -= end % unit;
      while (end > begin && !Fits(rank, {begin, end})) {
        // The run's last subtree goes, or if it is the only one, half of that.
        Range last;
        ForEachSubtree({begin, end}, grains_, [&](Range subtree) { last = subtree; });
        end = last.begin > begin ? last.begin : begin + last.size() / 2;
        end -= end % unit;
      }
      cuts_[rank + 1] = std::max(end, begin);
    }
    return cuts_.back() == grains_;
  }

  bool Fits(size_t rank, Range run) const {
    const int64_t pass = speeds_[rank].pass_grains;
    const auto sums = [&](Range of) { return PartialSums::Waiting(of, pass, grains_); };
    return pass <= 0 ||
           sums(run) <= std::max(sums({0, grains_}), sums({even_[rank], even_[rank + 1]})) +
                            speeds_[rank].spare_sums;
  }

  const std::span<const RankSpeed> speeds_;
  const std::span<const int64_t> even_;
  const int64_t grains_ = even_.back();
  std::vector<int64_t> cuts_;
};

}  // namespace

double RankSpeed::Seconds(int64_t grains) const {
  return grains == 0 ? 0 : static_cast<double>(CeilDiv(grains, lanes)) * grain_seconds;
}

double StepSeconds(std::span<const int64_t> cuts, std::span<const RankSpeed> speeds) {
  double seconds = 0;
  for (size_t rank = 0; rank < speeds.size(); ++rank)
    seconds = std::max(seconds, speeds[rank].Seconds(cuts[rank + 1] - cuts[rank]));
  return seconds;
}

std::vector<int64_t> CutBySpeed(std::span<const RankSpeed> speeds, std::span<const int64_t> even) {
  constexpr double kWorthOfRoundness = 1.05;
  const int64_t grains = even.back();
  // The rank that is fastest by itself can always have all.
  double alone = std::numeric_limits<double>::infinity();
  for (const RankSpeed& speed : speeds) alone = std::min(alone, speed.Seconds(grains));

  CutSearch search(speeds, even);
  std::vector<int64_t> chosen;
  double least = alone;
  for (int64_t unit = 1; unit < 2 * grains; unit *= 2) {
    std::vector<int64_t> cuts = search.Fastest(unit, least * kWorthOfRoundness);
    if (cuts.empty()) continue;
    least = std::min(least, StepSeconds(cuts, speeds));
    chosen = std::move(cuts);
  }
  return chosen;
}

}  // namespace samesum
