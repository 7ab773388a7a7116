#include "ops/selftest.h"

#include <future>
#include <vector>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/devices.h"
#include "cli/json_line.h"
#include "cli/signals.h"
#include "formats/runs/ledger.h"
#include "kernels/gpu.h"
#include "samesum/communicator.h"

namespace samesum {
namespace {

// Joining is the check: a new NCCL group first exchanges a known pattern. Returns why the GPUs
// would not use NCCL, or nothing.
absl::StatusOr<std::string> TryNccl(int gpus) {
  for (const auto& [name, value] : LocalNcclSettings())
    setenv(name.c_str(), value.c_str(), /*replace=*/0);
  GroupOptions options{
      .size = gpus, .store = NewMemoryStore(), .timeout = std::chrono::seconds(60)};
  std::vector<std::future<absl::StatusOr<std::string>>> ranks;
  for (options.rank = 0; options.rank < gpus; ++options.rank) {
    options.gpu = options.rank;
    ranks.push_back(std::async(std::launch::async, [options]() -> absl::StatusOr<std::string> {
      ASSIGN_OR_RETURN(const auto group, Communicator::Join(options));
      return group->WhyNoNccl();
    }));
  }
  return ranks[0].get();
}

}  // namespace

absl::Status SelfTest(const SelfTestFlags& flags) {
  StopAtOnceOnSignals();
  ASSIGN_OR_RETURN(const int gpus, CountGpusFor(flags.device, flags.isa));
  absl::Status verdict;
  JsonObject result = {{"devices", JsonObject::array()}};
  for (int index = 0; index < std::max(gpus, 1); ++index) {
    ASSIGN_OR_RETURN(const Device* const device, OpenDevice(gpus > 0 ? index : -1, flags.isa));
    const std::string name = DescribeDevice(*device);
    const auto print_row = [&](const std::string& kernel, const std::string& digest,
                               const std::string& outcome) {
      const int width = std::max(static_cast<int>(name.size()), 26);
      if (!flags.json) Print(absl::StrFormat("%-*s  %-16s  %s", width, kernel, digest, outcome));
    };
    print_row(name, "DIGEST", "RESULT");
    JsonObject kernels = JsonObject::array();
    const auto report = [&](const KernelCheck& check) {
      kernels.push_back({{"kernel", check.kernel},
                         {"digest", DigestText(check.digest)},
                         {"passed", check.passed()}});
      print_row(check.kernel, DigestText(check.digest),
                check.passed() ? "ok" : "WRONG, not " + DigestText(check.known));
    };
    ASSIGN_OR_RETURN(const std::vector<KernelCheck> checks,
                     Within(name, CheckKernels(*device, report)));
    result["devices"].push_back({{"device", name}, {"kernels", kernels}});
    verdict.Update(VerdictOn(checks, *device));
  }

  if (gpus > 0 && verdict.ok()) {
    const absl::StatusOr<std::string> obstacle = TryNccl(gpus);
    const std::string text = !obstacle.ok() ? "failed"
                             : obstacle->empty()
                                 ? absl::StrFormat("ok on %d GPU%s", gpus, gpus > 1 ? "s" : "")
                                 : "not used, so GPUs stage through host memory: " + *obstacle;
    result["nccl"] = text;
    if (!flags.json) Print("NCCL: " + text);
    verdict = obstacle.status();
  }
  result["passed"] = verdict.ok();
  if (flags.json) PrintJson(result);
  return verdict;
}

}  // namespace samesum
