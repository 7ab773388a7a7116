#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/log/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeLogarithm(const Request& request) {
  return MakeElementwise(request, Logarithm(), [](double x, double) { return std::log(x); });
}

}  // namespace

SAMESUM_OPERATORS(log) {
  return {
      {.name = "log",
       .make = MakeLogarithm,
       .cases = {{{{{3, 37}, CaseInput::kPositive}}}},
       .known_answers = {
           {"log", [](Trial& t) { TryValues(t, Logarithm()); }, 0x34356b5dcb3eba40},
           {"log gradient", [](Trial& t) { TryFormula(t, Logarithm()); }, 0xbced24c921d3116b}}}};
}

}  // namespace samesum::ops
