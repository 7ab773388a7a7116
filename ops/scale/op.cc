#include "ops/elementwise_operator.h"
#include "ops/scale/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeScale(const Request& request) {
  ASSIGN_OR_RETURN(const double factor, request.PositiveFloat("factor"));
  return MakeElementwise(request, Scaling{static_cast<float>(factor)},
                         [factor](double x, double) { return x * factor; });
}

}  // namespace

SAMESUM_OPERATORS(scale) {
  return {{.name = "scale",
           .make = MakeScale,
           .cases = {{{{{2, 37}}}, {{"factor", 0.3}}}},
           .known_answers = {{"scale", nullptr, 0xa07910a4ea98d6a3}}}};
}

}  // namespace samesum::ops
