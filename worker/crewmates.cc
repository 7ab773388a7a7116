#include "worker/crewmates.h"

#include <numeric>

#include "base/status.h"

namespace samesum {

std::vector<int64_t> CutGrains(int64_t grains, std::span<const int> workers) {
  int64_t later = std::accumulate(workers.begin(), workers.end(), int64_t{0});
  const int64_t most = CeilDiv(grains, later);
  std::vector<int64_t> cuts = {0};
  for (const int own : workers) {
    later -= own;
    const int64_t lowest = std::max(grains - most * later, cuts.back() + 1);
    int64_t cut = std::min(cuts.back() + most * own, grains);
    while (cut < grains && (cut & (cut - 1)) >= lowest) cut &= cut - 1;
    cuts.push_back(cut);
  }
  return cuts;
}

Range Crewmates::RunOf(int64_t grains) const {
  const std::vector<int64_t> cuts = CutGrains(grains, workers_);
  return {cuts[group_->rank()], cuts[group_->rank() + 1]};
}

absl::Status Crewmates::Sum(int64_t grains, std::span<float* const> sums, int64_t n) {
  if (group_->size() == 1) return absl::OkStatus();
  return group_->SumSubtrees({sums.data(), RunOf(grains).empty() ? 0 : sums.size()}, sums[0], n,
                             CutGrains(grains, workers_), stream_);
}

absl::StatusOr<NonFinite> Crewmates::Agree(uint64_t digest, NonFinite counts) {
  struct Vote {
    uint64_t digest;
    NonFinite counts;
  };
  const Vote own{digest, counts};
  std::vector<Vote> votes(group_->size());
  RETURN_IF_ERROR(group_->AllGather(&own, votes.data(), sizeof own, DataType::kUint8));
  NonFinite total;
  for (size_t rank = 0; rank < votes.size(); ++rank) {
    total += votes[rank].counts;
    if (votes[rank].digest == votes[0].digest) continue;
    return absl::DataLossError(absl::StrFormat(
        "the replicas of ranks 0 and %d came to different weights, so the step was not applied",
        rank));
  }
  return total;
}

}  // namespace samesum
