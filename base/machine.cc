#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include "base/cgroup.h"

namespace samesum {
namespace {

constexpr const char* kLackOfMemory = "samesum/lack-of-memory";

}  // namespace

int UsableCpus() {
  cpu_set_t mask;
  const int64_t cpus = sched_getaffinity(0, sizeof mask, &mask) == 0
                           ? CPU_COUNT(&mask)
                           : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::max<int64_t>(std::min(cpus, CgroupCpus()), 1));
}

int64_t MachineMemory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

int64_t UsableMemory() { return std::min(MachineMemory(), CgroupMemoryBytes()); }

int64_t AllocatableMemory() {
  auto bytes = static_cast<rlim_t>(UsableMemory());
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) bytes = std::min(bytes, limit.rlim_cur);
  }
  return static_cast<int64_t>(bytes);
}

bool LimitsAllowMore(int64_t bytes) {
  constexpr int64_t kReserve = 32 << 20;
  // With the column of statm that counts what each limits.
  for (const auto& [resource, column] : {std::pair{RLIMIT_AS, 0}, {RLIMIT_DATA, 5}}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) continue;
    std::ifstream statm("/proc/self/statm");
    int64_t pages = 0;
    for (int i = 0; i <= column; ++i) statm >> pages;
    if (std::cmp_greater(pages * sysconf(_SC_PAGESIZE) + bytes + kReserve, limit.rlim_cur))
      return false;
  }
  return true;
}

absl::Status CheckFitsInMemory(double bytes, std::string_view what) {
  constexpr double kGiB = 1 << 30;
  static const auto usable = static_cast<double>(UsableMemory());
  if (bytes <= usable) return absl::OkStatus();
  absl::Status refusal = Invalid("%s would need %.1f GiB of memory, but host %s has %.1f GiB",
                                 std::string(what), bytes / kGiB, HostName(), usable / kGiB);
  refusal.SetPayload(kLackOfMemory, {});
  return refusal;
}

bool IsLackOfMemory(const absl::Status& status) {
  return absl::IsResourceExhausted(status) || status.GetPayload(kLackOfMemory).has_value();
}

void AllowAllOpenFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string MachineId() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network {};
  stat("/proc/self/ns/net", &network);
  return absl::StrFormat("%s %d %s", boot, network.st_ino, boot.empty() ? HostName() : "");
}

std::string HostName() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

}  // namespace samesum
