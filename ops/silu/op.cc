#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/silu/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeSilu(const Request& request) {
  return MakeElementwise(request, SelfGate(),
                         [](double x, double) { return x / (1 + std::exp(-x)); },
                         {.saturates = true});
}

}  // namespace

SAMESUM_OPERATORS(silu) {
  return {{.name = "silu",
           .make = MakeSilu,
           .cases = {{{{{3, 137}}}}},
           .known_answers = {
               {"silu", [](Trial& t) { TryFormula(t, SelfGate()); }, 0xb054d9f679f6c5fe}}}};
}

}  // namespace samesum::ops
