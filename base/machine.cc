#include "base/machine.h"

#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/range.h"

namespace samesum {
namespace {

// The first two numbers of a cgroup file. A missing one, or "max", reads as 0.
std::array<int64_t, 2> ReadCgroupNumbers(const std::string& name) {
  std::array<int64_t, 2> numbers{};
  std::ifstream("/sys/fs/cgroup/" + name) >> numbers[0] >> numbers[1];
  return numbers;
}

}  // namespace

int UsableCpus() {
  cpu_set_t mask;
  int64_t cpus = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask)
                                                               : sysconf(_SC_NPROCESSORS_ONLN);
  auto [quota, period] = ReadCgroupNumbers("cpu.max");
  if (period <= 0) {
    quota = ReadCgroupNumbers("cpu/cpu.cfs_quota_us")[0];
    period = ReadCgroupNumbers("cpu/cpu.cfs_period_us")[0];
  }
  if (quota > 0 && period > 0) cpus = std::min(cpus, CeilDiv(quota, period));
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

int64_t UsableMemory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* name : {"memory.max", "memory/memory.limit_in_bytes"}) {
    if (const int64_t limit = ReadCgroupNumbers(name)[0]; limit > 0) bytes = std::min(bytes, limit);
  }
  return bytes;
}

absl::Status CheckFitsInMemory(double bytes, std::string_view what) {
  constexpr double kGiB = 1 << 30;
  static const auto usable = static_cast<double>(UsableMemory());
  if (bytes <= usable) return absl::OkStatus();
  return Invalid("%s would need %.1f GiB of memory, but host %s has %.1f GiB", std::string(what),
                 bytes / kGiB, HostName(), usable / kGiB);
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
