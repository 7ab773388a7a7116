#include <cmath>
#include <limits>

#include "ops/clamp/kernels.h"
#include "ops/elementwise_operator.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeClamp(const Request& request) {
  const auto bound = [&](const char* name, float otherwise) {
    return request.settings.Has(name) ? static_cast<float>(request.settings.Number(name))
                                      : otherwise;
  };
  constexpr float kNone = std::numeric_limits<float>::infinity();
  const Clamping clamp{bound("min", -kNone), bound("max", kNone)};
  if (!std::isless(clamp.low, clamp.high)) {
    return Invalid("%s: `min` must be below `max` in float32, but they are %g and %g", request.path,
                   clamp.low, clamp.high);
  }
  return MakeElementwise(request, clamp, [clamp](double x, double pinned) {
    return pinned <= clamp.low ? clamp.low : pinned >= clamp.high ? clamp.high : x;
  });
}

}  // namespace

SAMESUM_OPERATORS(clamp) {
  return {{.name = "clamp",
           .make = MakeClamp,
           .cases = {{{{{3, 37}}}, {{"min", -0.5}, {"max", 1.5}}}, {{{{41}}}, {{"max", 0}}}},
           .known_answers = {{"clamp",
                              [](Trial& t) {
                                TryFormula(t, Clamping{0, 6});
                              },
                              0xb5d47ebd026a1f53}}}};
}

}  // namespace samesum::ops
