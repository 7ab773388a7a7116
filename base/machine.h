// What this process may use of the machine.

#ifndef SAMESUM_BASE_MACHINE_H_
#define SAMESUM_BASE_MACHINE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace samesum {

// In one process.
inline constexpr int kMaxThreads = 1024;

// The smaller of the affinity mask and the cgroup's CPU quota; at least 1.
int UsableCpus();

// The smaller of the physical memory and the cgroup's limit, in bytes.
int64_t UsableMemory();
// Within the limits of `ulimit` too.
int64_t AllocatableMemory();
// With no regard for limits.
int64_t MachineMemory();

// Whether the limits of `ulimit` allow `bytes` more, and still leave enough for new threads and for
// gRPC's buffers. Those end the process if they are refused.
bool LimitsAllowMore(int64_t bytes);

// Refuses `bytes` that could never be held, before the kernel would kill the process for trying.
absl::Status CheckFitsInMemory(double bytes, std::string_view what);
// Whether that has made `status`, or an allocation has failed.
bool IsLackOfMemory(const absl::Status& status);

std::string HostName();

// The same for processes that share a kernel and a network namespace, and so their local sockets.
std::string MachineId();

// Raises the limit on open files as far as it goes. Each job keeps a few open.
void AllowAllOpenFiles();

}  // namespace samesum

#endif  // SAMESUM_BASE_MACHINE_H_
