// What one run of a step computed, kept so that a later run can show where it was wrong.

#ifndef SAMESUM_MODEL_CHECKS_EVIDENCE_H_
#define SAMESUM_MODEL_CHECKS_EVIDENCE_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/range.h"
#include "kernels/device.h"
#include "samesum/v1/checks.pb.h"

namespace samesum {

// An array on the device, under the name that a report would give it.
struct NamedArray {
  std::string tensor;
  float* values;
  int64_t size;
};

struct ArrayRecord {
  // A copy of `array`.
  static ArrayRecord Of(const Device& device, const NamedArray& array, Range grains = {},
                        std::optional<int> thread = std::nullopt);
  // The same without its values, in little memory.
  static ArrayRecord Hashed(const Device& device, const NamedArray& array, Range grains = {},
                            std::optional<int> thread = std::nullopt);

  std::string tensor;
  // Those that it is the sum of. Empty for what all replicas compute alike.
  Range grains;
  std::optional<int> thread;  // If one computed it alone.
  uint64_t digest = 0;
  std::vector<float> values;  // Empty if only the digest was kept.
};

// In the order of the step.
using Evidence = std::vector<ArrayRecord>;

uint64_t DigestOf(const Evidence& evidence);

// The first of `own` that differs from its like in `reference`. It fills in the tensor and the
// counts, and the thread if the record has one.
std::optional<v1::Divergence> FirstDifference(const Evidence& own, const Evidence& reference);

// The same for two copies of a binary64 tensor, whose ULPs are those of that format.
std::optional<v1::Divergence> WideDifference(const std::string& tensor, std::span<const double> own,
                                             std::span<const double> reference);

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_EVIDENCE_H_
