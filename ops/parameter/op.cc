#include <algorithm>
#include <cstdint>
#include <memory>

#include "ops/dense/kernels.h"
#include "ops/registry.h"
#include "ops/view/walks.h"

namespace samesum::ops {
namespace {

// Gives its weights for every row. It has an input only because every layer has one.
class ParameterOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const WalkAxis all[] = {{signature().output.size(), 1, 1}};
    Launch(*call.device, CopyAlongWalk{call.MyRows().size(),
                                       WalkOver(all),
                                       {call.parameters[0], 0},
                                       MyRowsOf<float>(call, call.output)});
  }

  void ParameterGradients(const Call& call) const override {
    const int64_t size = signature().output.size();
    Launch(*call.device, BiasGradient{call.rows(), call.grain, size, call.MyValues(size),
                                      call.output_gradient.floats(), call.parameter_gradients[0]});
  }

  void InputGradients(const Call& call) const override {
    ClearMyRows(call, call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y;
    for (int64_t row = 0; row < call.rows; ++row)
      std::ranges::copy(call.parameters[0], std::back_inserter(y));
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeParameter(const Request& request) {
  if (request.inputs.size() != 1)
    return Invalid("%s: takes one input, not %d", request.path, request.inputs.size());
  const Shape shape = request.settings.List("shape");
  if (shape.empty()) return Invalid("%s.shape: is missing", request.path);
  RETURN_IF_ERROR(Within(request.path + ".shape", CheckTensorShape(shape)));
  request.settings.SetDefault("deviation", 0.02);
  ASSIGN_OR_RETURN(const double deviation, request.PositiveFloat("deviation"));
  return std::make_shared<ParameterOperator>(
      Signature{.inputs = request.inputs,
                .output = {shape},
                .parameters = {{"weight", shape, {Initial::kNormal, deviation}}}});
}

}  // namespace

SAMESUM_OPERATORS(parameter) {
  return {{.name = "parameter",
           .make = MakeParameter,
           .cases = {{{{{3}}}, {{"shape", Shape{2, 19}}}},
                     {{{{1}}}, {{"shape", Shape{1100}}}, /*large=*/true}},
           .known_answers = {{"parameter", nullptr, 0x1a0f1044df763a9d}}}};
}

}  // namespace samesum::ops
