#include "base/cgroup.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "base/range.h"

namespace samesum {
namespace {

// The folders from the top of a hierarchy down to this process's cgroup. Version 2 has one
// hierarchy, whose `controller` is empty. A container may see its own cgroup as the top, and then
// the other folders are missing.
std::vector<std::filesystem::path> CgroupFolders(const std::string& controller) {
  std::vector<std::filesystem::path> folders = {"/sys/fs/cgroup/" + controller};
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // Such as "4:cpu,cpuacct:/system.slice/samesum.service".
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (std::ranges::count(controllers, controller) == 0) continue;
    for (const auto& name : std::filesystem::path(fields[2]).relative_path())
      folders.push_back(folders.back() / name);
  }
  return folders;
}

// A missing one, or "max", reads as 0.
std::array<int64_t, 2> FirstTwoNumbers(const std::filesystem::path& file) {
  std::array<int64_t, 2> numbers{};
  std::ifstream(file) >> numbers[0] >> numbers[1];
  return numbers;
}

}  // namespace

int64_t CgroupMemoryBytes() {
  int64_t least = INT64_MAX;
  for (const auto& [controller, file] :
       {std::pair{"", "memory.max"}, {"memory", "memory.limit_in_bytes"}}) {
    for (const auto& folder : CgroupFolders(controller)) {
      if (const int64_t limit = FirstTwoNumbers(folder / file)[0]; limit > 0)
        least = std::min(least, limit);
    }
  }
  return least;
}

int64_t CgroupCpus() {
  int64_t least = INT64_MAX;
  const auto limit = [&](int64_t quota, int64_t period) {
    if (quota > 0 && period > 0) least = std::min(least, CeilDiv(quota, period));
  };
  for (const auto& folder : CgroupFolders("")) {
    const auto [quota, period] = FirstTwoNumbers(folder / "cpu.max");
    limit(quota, period);
  }
  for (const auto& folder : CgroupFolders("cpu")) {
    limit(FirstTwoNumbers(folder / "cpu.cfs_quota_us")[0],
          FirstTwoNumbers(folder / "cpu.cfs_period_us")[0]);
  }
  return least;
}

}  // namespace samesum
