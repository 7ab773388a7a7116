#include <numeric>

#include "ops/layer_norm/line_norm.h"
#include "ops/norms.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

class RmsNormOperator final : public LineNorm {
 public:
  using LineNorm::LineNorm;

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.inputs[0].size());
    for (int64_t at = 0; at < std::ssize(y); at += n()) {
      const double* const x = &call.inputs[0][at];
      const double root =
          std::sqrt(std::inner_product(x, x + n(), x, 0.0) / static_cast<double>(n()) + epsilon());
      for (int64_t i = 0; i < n(); ++i) y[at + i] = x[i] / root * call.parameters[0][i];
    }
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeRmsNorm(const Request& request) {
  ASSIGN_OR_RETURN(Signature signature, NormSignature(request));
  request.settings.SetDefault("heads", 1);
  ASSIGN_OR_RETURN(const int64_t heads, request.Count("heads"));
  const int64_t channels = signature.output.channels();
  if (channels % heads != 0)
    return Invalid("%s.heads: %d must divide the %d channels", request.path, heads, channels);
  signature.parameters.pop_back();
  signature.parameters[0].shape = {channels / heads};
  signature.saved = 2 * signature.output.positions() * heads;
  signature.positionwise = true;
  return std::make_shared<RmsNormOperator>(std::move(signature),
                                           request.settings.Number("epsilon"));
}

}  // namespace

SAMESUM_OPERATORS(rms_norm) {
  return {{.name = "rms_norm",
           .make = MakeRmsNorm,
           .cases = {{{{{2, 37}}}, {{"epsilon", 0.01}}},
                     {{{{2, 3 * 6}}}, {{"heads", 3}}},
                     {{{{67, 2 * 5}}}, {{"heads", 2}}, /*large=*/true},
                     {{{{1031}}}, {}, /*large=*/true}},
           .known_answers = {{"rms_norm", nullptr, 0x9e56a1fdeffb026f}}}};
}

}  // namespace samesum::ops
