#include "server/jobs/history.h"

#include <algorithm>

namespace samesum {

void History::Bucket::Merge(const Bucket& later) {
  steps += later.steps;
  non_finite += later.non_finite;
  compared += later.compared;
  loss_sum += later.loss_sum;
  lowest_loss = std::min(lowest_loss, later.lowest_loss);
  highest_loss = std::max(highest_loss, later.highest_loss);
  rows += later.rows;
  seconds += later.seconds;
  audited_workers |= later.audited_workers;
}

void History::Add(const Bucket& step) {
  if (steps_ == width_ * static_cast<int64_t>(kMostBuckets)) {
    for (size_t i = 0; i < kMostBuckets / 2; ++i) {
      buckets_[i] = buckets_[2 * i];
      buckets_[i].Merge(buckets_[2 * i + 1]);
    }
    buckets_.resize(kMostBuckets / 2);
    width_ *= 2;
  }
  if (steps_++ % width_ == 0) buckets_.emplace_back();
  buckets_.back().Merge(step);
}

void History::NoteGroup(std::vector<std::string> processes, std::vector<int> workers) {
  if (!groups_.empty() && groups_.back().processes == processes) return;
  groups_.push_back({steps_ + 1, std::move(processes), std::move(workers)});
  if (groups_.size() > kMostGroups) groups_.pop_front();
}

void History::NoteCuts(std::span<const int64_t> cuts) {
  if (groups_.empty() || cuts.size() != groups_.back().workers.size() + 1) return;
  if (cuts[0] == 0 && std::ranges::is_sorted(cuts))
    groups_.back().cuts.assign(cuts.begin(), cuts.end());
}

}  // namespace samesum
