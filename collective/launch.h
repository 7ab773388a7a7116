// What torchrun, mpirun, mpiexec or srun has told this process in its environment.

#ifndef SAMESUM_COLLECTIVE_LAUNCH_H_
#define SAMESUM_COLLECTIVE_LAUNCH_H_

#include <absl/status/statusor.h>

#include <string>

namespace samesum::collective {

// Empty if it is not set.
std::string Variable(const char* name);

// Whether some launcher has given this process a rank.
bool IsLaunched();

struct RankAndSize {
  int rank = 0;
  int size = 1;
};

// Rank 0 of 1 without a launcher. Fails if the variables could mean two groups.
absl::StatusOr<RankAndSize> LaunchedRank();

// Tells this launch from others, on all its hosts. Only slashes, if the launcher gives no id.
std::string LaunchName();

// For a launcher that gives none: a name that holds on this host alone. It may be empty too.
std::string LaunchNameOnThisHost();

// Whether a group of `size` ranks that this launcher started is known to have several hosts.
bool LaunchSpansHosts(int size);

}  // namespace samesum::collective

#endif  // SAMESUM_COLLECTIVE_LAUNCH_H_
