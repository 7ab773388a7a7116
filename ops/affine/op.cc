#include <cmath>

#include "ops/affine/kernels.h"
#include "ops/elementwise_operator.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeAffine(const Request& request) {
  request.settings.SetDefault("factor", 1);
  const double factor = request.settings.Number("factor");
  const double offset = request.settings.Number("offset");
  const AffineMap map{static_cast<float>(factor), static_cast<float>(offset)};
  if (!std::isfinite(map.factor) || !std::isfinite(map.offset)) {
    return Invalid("%s: `factor` and `offset` must be finite in float32, not %g and %g",
                   request.path, factor, offset);
  }
  return MakeElementwise(request, map, [=](double x, double) { return x * factor + offset; });
}

}  // namespace

SAMESUM_OPERATORS(affine) {
  return {{.name = "affine",
           .make = MakeAffine,
           .cases = {{{{{2, 37}}}, {{"factor", -0.3}, {"offset", 1.7}}}},
           .known_answers = {{"affine",
                              [](Trial& t) {
                                TryFormula(t, AffineMap{-0.3F, 1.7F});
                              },
                              0x2edba22a7622b158}}}};
}

}  // namespace samesum::ops
