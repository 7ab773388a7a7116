#include "model/train/assignment.h"

#include <algorithm>
#include <numeric>

namespace samesum {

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
  const int rank = (owner.rank + 1) % static_cast<int>(workers_.size());
  return {rank, static_cast<int>((rank == owner.rank ? owner.thread + 1 : grain) % RunsOf(rank))};
}

int Assignment::NumberOf(ThreadId id) const {
  return std::accumulate(workers_.begin(), workers_.begin() + id.rank, id.thread);
}

}  // namespace samesum
