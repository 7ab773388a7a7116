// The two halves of GroupOptions::FromEnvironment, for those who change the options in between.

#ifndef SAMESUM_COLLECTIVE_ENVIRONMENT_H_
#define SAMESUM_COLLECTIVE_ENVIRONMENT_H_

#include <optional>

#include "collective/launch.h"
#include "samesum/communicator.h"

namespace samesum::collective {

// All but the store. With a `place` of the caller's own, no launcher is asked for one.
absl::StatusOr<GroupOptions> ReadEnvironment(std::optional<RankAndSize> place = std::nullopt);

// If the group needs a store and has none: SAMESUM_STORE, or else this user's folder on this host.
absl::Status ChooseStore(GroupOptions& options);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_ENVIRONMENT_H_
