#include "ops/elementwise_operator.h"
#include "ops/reciprocal/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeReciprocal(const Request& request) {
  return MakeElementwise(request, OneOver(), [](double x, double) { return 1 / x; });
}

}  // namespace

SAMESUM_OPERATORS(reciprocal) {
  return {{.name = "reciprocal",
           .make = MakeReciprocal,
           .cases = {{{{{3, 37}}}}},
           .known_answers = {
               {"reciprocal", [](Trial& t) { TryFormula(t, OneOver()); }, 0x2d82d4326aa2cce2}}}};
}

}  // namespace samesum::ops
