#include <cstdint>
#include <memory>
#include <utility>

#include "ops/layer_norm/kernels.h"
#include "ops/norms.h"

namespace samesum::ops {
namespace {

class LayerNormOperator final : public Operator {
 public:
  LayerNormOperator(Signature signature, double epsilon)
      : Operator(std::move(signature)), epsilon_(static_cast<float>(epsilon)) {}

  void Forward(const Call& call) const override {
    const View& y = call.output;
    const Range mine = call.share.Of(y.lines());
    const int64_t at = mine.begin * y.channels;
    Launch(*call.device, LayerNorm{mine.size(), y.channels, epsilon_, call.inputs[0].floats() + at,
                                   call.parameters[0], call.parameters[1], y.floats() + at,
                                   SavedOf(call) + mine.begin});
  }

  void ParameterGradients(const Call& call) const override {
    const View& dy = call.output_gradient;
    Launch(*call.device,
           ScaleGradients{
               dy.lines(),
               call.grain * dy.positions,
               dy.channels,
               call.MyValues(dy.channels),
               {.means = call.saved, .to_inverse = 1, .lines = 1, .stride = 2, .by_channel = false},
               call.inputs[0].floats(),
               dy.floats(),
               call.parameter_gradients[0],
               call.parameter_gradients[1]});
  }

  void InputGradients(const Call& call) const override {
    const View& dy = call.output_gradient;
    const Range mine = call.share.Of(dy.lines());
    const int64_t at = mine.begin * dy.channels;
    Launch(*call.device,
           LayerNormGradient{mine.size(), dy.channels, call.inputs[0].floats() + at,
                             call.parameters[0], SavedOf(call) + mine.begin, dy.floats() + at,
                             call.input_gradients[0].floats() + at});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    return WideNorm(call, epsilon_,
                    [n = signature().output.channels()](int64_t i) { return i / n; });
  }

 private:
  static Standardizer* SavedOf(const Call& call) {
    return reinterpret_cast<Standardizer*>(call.saved);
  }

  const float epsilon_;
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
