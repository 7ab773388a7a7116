// Turns a call into a plan. There is one method for all collectives but those whose blocks go
// straight to one rank.
//
// On the way up the hierarchy, each team splits the elements among its ranks, and each rank gathers
// and adds the children's partial sums for its slice. On the way down, each rank collects the
// results for the slice that it had one level below. A reduce-scatter only goes up, an all-gather
// only down, a reduce down one path, and a broadcast is the sum of one leaf. A team need not be a
// subtree: it keeps a partial sum for each subtree of its run.
//
// Where splitting saves no bytes, or too few to pay for the way down, ranks keep their slices and
// add the same numbers side by side.
//
// Whatever the call, each rank hears from every sibling team on the way up. So no rank can finish a
// call that another rank did not make.

#ifndef SAMESUM_COLLECTIVE_SCHEDULE_H_
#define SAMESUM_COLLECTIVE_SCHEDULE_H_

#include <absl/status/statusor.h>

#include "collective/call.h"
#include "collective/hierarchy.h"
#include "collective/plan.h"

namespace samesum::collective {

// Rank r holds the leaves from cuts[r] up to cuts[r + 1]. `cuts` is empty for Input::kOneLeaf.
// A chunk puts about `link_bytes` on any one link, over all its stages. Ranks that give the same
// arguments fail alike.
absl::StatusOr<Plan> MakePlan(const Hierarchy& hierarchy, int rank, const Call& call,
                              std::span<const int64_t> cuts, int64_t link_bytes);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_SCHEDULE_H_
