#include <cstdint>
#include <memory>
#include <utility>

#include "ops/layer_norm/line_norm.h"
#include "ops/norms.h"

namespace samesum::ops {
namespace {

class LayerNormOperator final : public LineNorm {
 public:
  using LineNorm::LineNorm;

  WideCall::Array Wide(const WideCall& call) const override {
    return WideNorm(call, epsilon(), [this](int64_t i) { return i / n(); });
  }
};

absl::StatusOr<OperatorPointer> MakeLayerNorm(const Request& request) {
  ASSIGN_OR_RETURN(Signature signature, NormSignature(request));
  signature.saved = 2 * signature.output.positions();
  signature.positionwise = true;
  return std::make_shared<LayerNormOperator>(std::move(signature),
                                             request.settings.Number("epsilon"));
}

}  // namespace

SAMESUM_OPERATORS(layer_norm) {
  return {{.name = "layer_norm",
           .make = MakeLayerNorm,
           .cases = {{{{{2, 37}}}, {{"epsilon", 0.01}}},
                     {{{{131, 5}}}, {}, /*large=*/true},
                     {{{{1031}}}, {}, /*large=*/true}},
           .known_answers = {{"layer_norm", nullptr, 0xcac4b1e916faa9a6}}}};
}

}  // namespace samesum::ops
