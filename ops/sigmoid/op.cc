#include <cmath>

#include "ops/elementwise_operator.h"
#include "ops/sigmoid/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeSigmoid(const Request& request) {
  return MakeElementwise(request, Sigmoid(),
                         [](double x, double) { return 1 / (1 + std::exp(-x)); },
                         {.saturates = true});
}

}  // namespace

SAMESUM_OPERATORS(sigmoid) {
  return {{.name = "sigmoid",
           .make = MakeSigmoid,
           .cases = {{{{{3, 37}}}}},
           .known_answers = {
               {"sigmoid", [](Trial& t) { TryFormula(t, Sigmoid()); }, 0x4f52614ec0087c5d}}}};
}

}  // namespace samesum::ops
