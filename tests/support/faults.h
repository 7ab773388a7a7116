// Makes a worker compute wrongly, through the seam of model/checks/tamper.h.

#ifndef SAMESUM_TESTS_SUPPORT_FAULTS_H_
#define SAMESUM_TESTS_SUPPORT_FAULTS_H_

#include <atomic>
#include <bit>
#include <memory>
#include <optional>

#include "model/checks/tamper.h"

namespace samesum {

struct Fault {
  Exposed::Site site;
  std::optional<Exposed::Site> second_site;
  int64_t step = 0;  // Zero for every step.
  int times = 1;     // At most.
  int spared = 0;    // So many chances pass first.
  int node = 0;      // For the sites of a pass.
  std::optional<int64_t> grain;
  uint32_t bits = 1;           // To flip in the first value,
  std::optional<float> value;  // or what to put there.
};

inline Tamper Inflict(const Fault& fault) {
  return [fault, chances = std::make_shared<std::atomic<int>>(0)](const Exposed& at) {
    if ((at.site != fault.site && at.site != fault.second_site) || at.node != fault.node ||
        (fault.step != 0 && at.step != fault.step) || fault.grain.value_or(at.grain) != at.grain) {
      return;
    }
    if (const int nth = chances->fetch_add(1) - fault.spared; nth < 0 || nth >= fault.times) return;
    *at.values = fault.value.value_or(
        std::bit_cast<float>(std::bit_cast<uint32_t>(*at.values) ^ fault.bits));
  };
}

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_FAULTS_H_
