// The two halves of GroupOptions::FromEnvironment, for those who change the options in between.

#ifndef SAMESUM_COLLECTIVE_ENVIRONMENT_H_
#define SAMESUM_COLLECTIVE_ENVIRONMENT_H_

#include "samesum/communicator.h"

namespace samesum::collective {

// All but the store.
absl::StatusOr<GroupOptions> ReadEnvironment();

// If the group needs a store and has none: SAMESUM_STORE, or else this user's folder on this host.
absl::Status ChooseStore(GroupOptions& options);

// Whether some launcher has given this process a rank.
bool IsLaunched();

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_ENVIRONMENT_H_
