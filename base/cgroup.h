// The limits that containers, systemd and Slurm put on a process.

#ifndef SAMESUM_BASE_CGROUP_H_
#define SAMESUM_BASE_CGROUP_H_

#include <cstdint>

namespace samesum {

// Each is the least of this process's cgroup and all above it, in version 1 or 2, or INT64_MAX if
// none has a limit.
int64_t CgroupMemoryBytes();
// The quota, rounded up to whole processors.
int64_t CgroupCpus();

}  // namespace samesum

#endif  // SAMESUM_BASE_CGROUP_H_
