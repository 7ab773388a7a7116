#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/tanh/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeHyperbolicTangent(const Request& request) {
  return MakeElementwise(request, HyperbolicTangent(),
                         [](double x, double) { return std::tanh(x); }, {.saturates = true});
}

}  // namespace

SAMESUM_OPERATORS(tanh) {
  return {{.name = "tanh",
           .make = MakeHyperbolicTangent,
           .cases = {{{{{3, 37}}}}},
           .known_answers = {{"tanh", [](Trial& t) { TryFormula(t, HyperbolicTangent()); },
                              0xd4369a19fc963810}}}};
}

}  // namespace samesum::ops
