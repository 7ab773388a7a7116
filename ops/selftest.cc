#include "ops/selftest.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "kernels/float_mode.h"
#include "kernels/gpu.h"
#include "ops/array_trials.h"
#include "ops/cases.h"
#include "ops/registry.h"

namespace samesum {

absl::StatusOr<std::vector<KernelCheck>> CheckKernels(
    const Device& device, absl::FunctionRef<void(const KernelCheck&)> report) {
  const FloatMode mode;
  ASSIGN_OR_RETURN(const DeviceArray memory, device.Allocate(Trial::kFloats));
  std::vector<KernelCheck> checks;
  std::vector answers(DeviceKnownAnswers().begin(), DeviceKnownAnswers().end());
  for (const ops::Definition& definition : ops::Definitions()) {
    answers.insert(answers.end(), definition.known_answers.begin(), definition.known_answers.end());
  }
  std::ranges::copy(ops::ArrayKnownAnswers(), std::back_inserter(answers));
  for (const auto& [kernel, run, known] : answers) {
    Trial trial(device, memory.get());
    run != nullptr ? run(trial) : ops::TryCases(*ops::FindDefinition(kernel), trial);
    ASSIGN_OR_RETURN(const uint64_t digest,
                     Within(std::string("the self-test of ") + kernel, trial.Digest()));
    checks.push_back({kernel, digest, known});
    report(checks.back());
  }
  return checks;
}

absl::Status VerdictOn(const std::vector<KernelCheck>& checks, const Device& device) {
  const std::string wrong = NamesOfWrong(checks);
  if (wrong.empty()) return absl::OkStatus();
  return absl::DataLossError(absl::StrFormat("on %s, these kernels miss their known answers: %s",
                                             DescribeDevice(device), wrong));
}

}  // namespace samesum
