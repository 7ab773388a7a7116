#include "ops/elementwise_operator.h"
#include "ops/softplus/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeSoftplus(const Request& request) {
  return MakeElementwise(request, Softplus(), [](double x, double) { return WideLog1pExp(x); });
}

}  // namespace

SAMESUM_OPERATORS(softplus) {
  return {{.name = "softplus",
           .make = MakeSoftplus,
           .cases = {{{{{3, 37}}}}},
           .known_answers = {
               {"softplus", [](Trial& t) { TryFormula(t, Softplus()); }, 0xb499cee3a9c1d2c4}}}};
}

}  // namespace samesum::ops
