#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/log1p/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeLogOnePlus(const Request& request) {
  return MakeElementwise(request, LogOnePlus(), [](double x, double) { return std::log1p(x); });
}

}  // namespace

SAMESUM_OPERATORS(log1p) {
  return {
      {.name = "log1p",
       .make = MakeLogOnePlus,
       .cases = {{{{{3, 37}, CaseInput::kPositive}}}},
       .known_answers = {
           {"log1p", [](Trial& t) { TryValues(t, LogOnePlus()); }, 0xcbec1b941d45ba00},
           {"log1p gradient", [](Trial& t) { TryFormula(t, LogOnePlus()); }, 0xd404f6fdecae252c}}}};
}

}  // namespace samesum::ops
