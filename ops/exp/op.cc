#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/exp/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeExponential(const Request& request) {
  return MakeElementwise(request, Exponential(), [](double x, double) { return std::exp(x); });
}

}  // namespace

SAMESUM_OPERATORS(exp) {
  return {
      {.name = "exp",
       .make = MakeExponential,
       .cases = {{{{{3, 37}}}}},
       .known_answers = {
           {"exp", [](Trial& t) { TryValues(t, Exponential()); }, 0x20ec8558da589644},
           {"exp gradient", [](Trial& t) { TryFormula(t, Exponential()); }, 0x7b4ff9f05a5fc94c}}}};
}

}  // namespace samesum::ops
