#include "ops/elementwise_operator.h"
#include "ops/relu/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeRelu(const Request& request) {
  Relu relu;
  if (request.settings.Has("threshold")) {
    ASSIGN_OR_RETURN(const double threshold, request.PositiveFloat("threshold"));
    relu.least = static_cast<float>(threshold);
  }
  return MakeElementwise(request, relu,
                         [relu](double x, double pinned) { return pinned < relu.least ? 0 : x; },
                         {.zeros = Signature::Zeros::kDropped});
}

}  // namespace

SAMESUM_OPERATORS(relu) {
  return {{.name = "relu",
           .make = MakeRelu,
           .cases = {{{{{3, 37}}}}, {{{{41}}}, {{"threshold", 0.5}}}},
           .known_answers = {{"relu", [](Trial& t) { TryFormula(t, Relu()); }, 0x52cd883eb50bad87},
                             {"relu with a threshold", [](Trial& t) { TryFormula(t, Relu{0.25F}); },
                              0x97ea80222eb43adc}}}};
}

}  // namespace samesum::ops
