#include "model/deal.h"

#include <algorithm>
#include <numeric>

#include "kernels/philox.h"

namespace samesum {

Range Deal::RunOf(Seat seat) const {
  const Range run = RunOf(seat.rank);
  const Range part = Share{seat.thread, workers_[seat.rank]}.Of(run.size());
  return {run.begin + part.begin, run.begin + part.end};
}

Deal::Seat Deal::OwnerOf(int64_t grain) const {
  Seat seat{static_cast<int>(std::ranges::upper_bound(cuts_, grain) - cuts_.begin()) - 1};
  while (RunOf(seat).end <= grain) ++seat.thread;
  return seat;
}

Deal::Seat Deal::AuditorOf(int64_t grain) const {
  const Seat owner = OwnerOf(grain);
  const int rank = (owner.rank + 1) % static_cast<int>(workers_.size());
  return {rank, static_cast<int>((rank == owner.rank ? owner.thread + 1 : grain) % workers_[rank])};
}

int Deal::NumberOf(Seat seat) const {
  return std::accumulate(workers_.begin(), workers_.begin() + seat.rank, seat.thread);
}

void DrawAudits(uint64_t seed, int64_t step, int64_t grains, double share,
                std::vector<int64_t>& audited) {
  const RandomAddress address{seed, Purpose::kAudit, 0, static_cast<uint32_t>(step)};
  audited.clear();
  PhiloxBlock draws{};
  for (int64_t grain = 0; grain < grains && share > 0; ++grain) {
    if (grain % 4 == 0) draws = address.At(grain / 4);
    if (draws[grain % 4] < share * 0x1p32) audited.push_back(grain);
  }
}

}  // namespace samesum
