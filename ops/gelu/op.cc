#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/gelu/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeGelu(const Request& request) {
  if (request.settings.Text("approximate") != "tanh") {
    return MakeElementwise(request, Gelu(),
                           [](double x, double) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; },
                           {.saturates = true});
  }
  const auto wide = [](double x, double) {
    return x / (1 + std::exp(-2 * std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  };
  return MakeElementwise(request, TanhGelu(), wide, {.saturates = true});
}

void TryGelus(Trial& t) {
  TryFormula(t, Gelu());
  TryFormula(t, TanhGelu());
}

}  // namespace

SAMESUM_OPERATORS(gelu) {
  return {{.name = "gelu",
           .make = MakeGelu,
           .cases = {{{{{3, 137}}}}, {{{{3, 137}}}, {{"approximate", "tanh"}}}},
           .known_answers = {{"gelu", TryGelus, 0xe2100d0ed1667cba}}}};
}

}  // namespace samesum::ops
