#include "model/train/assignment.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace samesum {

Assignment::Assignment(std::vector<int64_t> cuts, std::span<const int> workers, bool shared)
    : workers_(workers.begin(), workers.end()),
      cuts_(std::move(cuts)),
      shared_(shared),
      auditors_(workers.size()) {
  std::iota(auditors_.begin(), auditors_.end() - 1, 1);
}

Range Assignment::RunOf(ThreadId id) const {
  const Range run = RunOf(id.rank);
  if (id.thread >= RunsOf(id.rank)) return {run.end, run.end};
  const Range part = Share{id.thread, RunsOf(id.rank)}.Of(run.size());
  return {run.begin + part.begin, run.begin + part.end};
}

ThreadId Assignment::OwnerOf(int64_t grain) const {
  ThreadId id{static_cast<int>(std::ranges::upper_bound(cuts_, grain) - cuts_.begin()) - 1};
  while (RunOf(id).end <= grain) ++id.thread;
  return id;
}

ThreadId Assignment::AuditorOf(int64_t grain) const {
  const ThreadId owner = OwnerOf(grain);
  const auto probe = std::ranges::find(probes_, grain, &Probe::grain);
  const int rank = probe != probes_.end() ? probe->rank : auditors_[owner.rank];
  return {rank, static_cast<int>((rank == owner.rank ? owner.thread + 1 : grain) % RunsOf(rank))};
}

int Assignment::NumberOf(ThreadId id) const {
  return std::accumulate(workers_.begin(), workers_.begin() + id.rank, id.thread);
}

}  // namespace samesum
