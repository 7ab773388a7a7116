#include "ops/elementwise_operator.h"
#include "ops/hardswish/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeHardswish(const Request& request) {
  return MakeElementwise(request, HardSelfGate(), [](double x, double pinned) {
    return pinned <= -3 ? 0 : pinned >= 3 ? x : x * (x + 3) / 6;
  });
}

}  // namespace

SAMESUM_OPERATORS(hardswish) {
  return {{.name = "hardswish",
           .make = MakeHardswish,
           .cases = {{{{{3, 137}}}}},
           .known_answers = {{"hardswish", [](Trial& t) { TryFormula(t, HardSelfGate()); },
                              0x1a3c2c37ce8f0981}}}};
}

}  // namespace samesum::ops
