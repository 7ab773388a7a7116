#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/sqrt/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeSqrt(const Request& request) {
  return MakeElementwise(request, SquareRoot(), [](double x, double) { return std::sqrt(x); });
}

}  // namespace

SAMESUM_OPERATORS(sqrt) {
  return {{.name = "sqrt",
           .make = MakeSqrt,
           .cases = {{{{{3, 37}, CaseInput::kPositive}}}},
           .known_answers = {
               {"sqrt", [](Trial& t) { TryFormula(t, SquareRoot()); }, 0xd068aa81afc1c639}}}};
}

}  // namespace samesum::ops
