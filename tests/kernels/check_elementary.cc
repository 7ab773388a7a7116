// Checks exp, log and log1p on all 2^32 inputs, on every device that this machine has.

#include <atomic>
#include <bit>
#include <cstdio>
#include <vector>

#include "base/machine.h"
#include "base/team.h"
#include "kernels/isa.h"
#include "ops/elementwise_operator.h"
#include "tests/kernels/oracle.h"

namespace samesum {
namespace {

constexpr int64_t kBlockInputs = 4096;

int64_t CountWrongResults(const Oracle& oracle, Share share) {
  std::vector<float> x(kBlockInputs);
  std::vector<float> expected(kBlockInputs);
  std::vector<float> actual(kBlockInputs);
  ops::Settings none;
  const ops::OperatorPointer op =
      *ops::FindDefinition(oracle.name)->make({oracle.name, none, {{{kBlockInputs}}}});
  const auto& function = static_cast<const ops::Elementwise&>(*op);
  int64_t wrong = 0;
  for (int64_t first = share.index * kBlockInputs; first < int64_t{1} << 32;
       first += share.count * kBlockInputs) {
    for (int64_t i = 0; i < kBlockInputs; ++i) {
      x[i] = std::bit_cast<float>(static_cast<uint32_t>(first + i));
      expected[i] = oracle(x[i]);
    }
    for (const Device* device : CpuDevices()) {
      function.Apply(*device, kBlockInputs, x.data(), actual.data());
      for (int64_t i = 0; i < kBlockInputs; ++i) {
        const bool right = std::isnan(expected[i]) ? std::isnan(actual[i])
                                                   : std::bit_cast<uint32_t>(actual[i]) ==
                                                         std::bit_cast<uint32_t>(expected[i]);
        if (!right && ++wrong <= 10) {
          absl::PrintF("%s: %s(%a) is %a, not %a\n", device->name(), oracle.name, x[i], actual[i],
                       expected[i]);
        }
      }
    }
  }
  return wrong;
}

}  // namespace
}  // namespace samesum

int main() {
  samesum::Team team(samesum::UsableCpus());
  std::string devices;
  for (const samesum::Device* device : samesum::CpuDevices()) devices += " " + device->name();
  bool all_right = true;
  for (const samesum::Oracle& oracle : samesum::kOracles) {
    std::atomic<int64_t> wrong = 0;
    team.Run([&](samesum::Share share) { wrong += samesum::CountWrongResults(oracle, share); });
    absl::PrintF("%s: %d wrong of 2^32 on%s\n", oracle.name, wrong.load(), devices);
    std::fflush(stdout);
    all_right = all_right && wrong == 0;
  }
  return all_right ? 0 : 1;
}
