#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "ops/multiply/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

class MultiplyOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    Multiply(call, call.inputs[0], call.inputs[1], call.output);
  }

  void InputGradients(const Call& call) const override {
    // The first input's may overwrite the output's, so it comes last.
    Multiply(call, call.output_gradient, call.inputs[0], call.input_gradients[1]);
    Multiply(call, call.output_gradient, call.inputs[1], call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.inputs[0].size());
    std::ranges::transform(call.inputs[0], call.inputs[1], y.begin(), std::multiplies());
    return y;
  }

 private:
  static void Multiply(const Call& call, const View& a, const View& b, const View& y) {
    const Range mine = call.MyValues(y.size());
    Launch(*call.device, PairProducts{mine.size(), a.floats() + mine.begin, b.floats() + mine.begin,
                                      y.floats() + mine.begin});
  }
};

absl::StatusOr<OperatorPointer> MakeMultiply(const Request& request) {
  const std::vector<TensorType>& inputs = request.inputs;
  if (inputs.size() != 2 || inputs[0].shape != inputs[1].shape ||
      std::ranges::count(inputs, Element::kFloat32, &TensorType::element) != 2) {
    return Invalid("%s: takes two `inputs` of numbers, of one shape", request.path);
  }
  return std::make_shared<MultiplyOperator>(
      Signature{.inputs = inputs,
                .output = inputs[0],
                .needs_inputs = true,
                .placing = Signature::Output::kOverInput,
                .gradient = Signature::Gradient::kOverGradient,
                .positionwise = true});
}

}  // namespace

SAMESUM_OPERATORS(multiply) {
  return {{.name = "multiply",
           .make = MakeMultiply,
           .cases = {{{{{2, 67}}, {{2, 67}}}}},
           .known_answers = {{"multiply", nullptr, 0xb81b6a8266ce457a}}}};
}

}  // namespace samesum::ops
