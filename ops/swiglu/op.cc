#include <cmath>

#include "ops/registry.h"
#include "ops/swiglu/kernels.h"

namespace samesum::ops {
namespace {

// silu(gate) * up
class SwigluOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const Range mine = call.MyValues(call.output.size());
    const auto of = [&](const View& view) { return view.floats() + mine.begin; };
    Launch(*call.device,
           Swiglu{mine.size(), of(call.inputs[0]), of(call.inputs[1]), of(call.output)});
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.MyValues(call.output.size());
    const auto of = [&](const View& view) { return view.floats() + mine.begin; };
    Launch(*call.device, SwigluGradient{mine.size(), of(call.inputs[0]), of(call.inputs[1]),
                                        of(call.output_gradient), of(call.input_gradients[0]),
                                        of(call.input_gradients[1])});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.inputs[0].size());
    std::ranges::transform(call.inputs[0], call.inputs[1], y.begin(), [](double gate, double up) {
      return gate / (1 + std::exp(-gate)) * up;
    });
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeSwiglu(const Request& request) {
  const std::vector<TensorType>& inputs = request.inputs;
  if (inputs.size() != 2 || inputs[0].shape != inputs[1].shape ||
      std::ranges::count(inputs, Element::kFloat32, &TensorType::element) != 2) {
    return Invalid(
        "%s: takes two `inputs` of numbers, of one shape: the gate, and what it lets through",
        request.path);
  }
  return std::make_shared<SwigluOperator>(Signature{.inputs = inputs,
                                                    .output = inputs[0],
                                                    .needs_inputs = true,
                                                    .placing = Signature::Output::kOverInput,
                                                    .gradient = Signature::Gradient::kOverGradient,
                                                    .positionwise = true,
                                                    .saturates = true});
}

}  // namespace

SAMESUM_OPERATORS(swiglu) {
  return {{.name = "swiglu",
           .make = MakeSwiglu,
           .cases = {{{{{2, 67}}, {{2, 67}}}}},
           .known_answers = {{"swiglu", nullptr, 0xb71040a0ed5a56e9}}}};
}

}  // namespace samesum::ops
