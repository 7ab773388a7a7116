#include "ops/elementwise_operator.h"
#include "ops/leaky_relu/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeLeakyRelu(const Request& request) {
  request.settings.SetDefault("slope", 0.01);
  ASSIGN_OR_RETURN(const double given, request.PositiveFloat("slope"));
  const auto slope = static_cast<float>(given);
  return MakeElementwise(request, LeakyRelu{slope},
                         [slope](double x, double pinned) { return pinned > 0 ? x : x * slope; });
}

}  // namespace

SAMESUM_OPERATORS(leaky_relu) {
  return {{.name = "leaky_relu",
           .make = MakeLeakyRelu,
           .cases = {{{{{3, 37}}}, {{"slope", 0.3}}}},
           .known_answers = {{"leaky_relu", [](Trial& t) { TryFormula(t, LeakyRelu{0.25F}); },
                              0xd611833039872329}}}};
}

}  // namespace samesum::ops
