#include <cstdint>
#include <memory>

#include "ops/embedding/table_gradient.h"
#include "ops/positions/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

// Adds a learned vector for each position.
class PositionsOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const View& y = call.output;
    const Range mine = call.share.Of(y.lines());
    const int64_t at = mine.begin * y.channels;
    Launch(*call.device,
           CountPositions{mine, y.positions,
                          call.inputs.size() > 1 ? call.inputs[1].ints() : nullptr, IdsOf(call)});
    Launch(*call.device, Lookup{mine.size(), y.channels, IdsOf(call) + mine.begin,
                                call.parameters[0], call.inputs[0].floats() + at, y.floats() + at});
  }

  void ParameterGradients(const Call& call) const override {
    const View& dy = call.output_gradient;
    WriteTableGradient(*call.device, call.share, signature().parameters[0].shape[0],
                       {.lines = dy.lines(),
                        .grain_lines = call.grain * dy.positions,
                        .width = dy.channels,
                        .ids = IdsOf(call),
                        .dy = dy.floats(),
                        .table = call.parameter_gradients[0]});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const TensorType& type = signature().output;
    WideCall::Array y(call.inputs[0].begin(), call.inputs[0].end());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t line = i / type.channels();
      const auto begin =
          static_cast<int64_t>(call.inputs.size() > 1 ? call.inputs[1][kTextBounds * line] : 0);
      y[i] += call.parameters[0][(line % type.positions() - begin) * type.channels() +
                                 i % type.channels()];
    }
    return y;
  }

 private:
  static int32_t* IdsOf(const Call& call) { return reinterpret_cast<int32_t*>(call.saved); }
};

absl::StatusOr<OperatorPointer> MakePositions(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType x, request.OneInputWithTexts());
  request.settings.SetDefault("count", x.positions());
  request.settings.SetDefault("deviation", 0.02);
  ASSIGN_OR_RETURN(const double deviation, request.PositiveFloat("deviation"));
  const int64_t count = request.settings.Int("count");
  if (count < x.positions())
    return Invalid("%s.count: is %d, but a row has %d positions", request.path, count,
                   x.positions());
  RETURN_IF_ERROR(Within(request.path + ": its weights", CheckTensorShape({count, x.channels()})));
  return std::make_shared<PositionsOperator>(
      Signature{.inputs = request.inputs,
                .output = x,
                .parameters = {{"weight", {count, x.channels()}, {Initial::kNormal, deviation}}},
                .saved = x.positions(),
                .placing = Signature::Output::kOverInput,
                .gradient = Signature::Gradient::kIsGradient});
}

}  // namespace

SAMESUM_OPERATORS(positions) {
  return {{.name = "positions",
           .make = MakePositions,
           .cases = {{{{{2, 2, 19}}}},
                     {{{{5, 19}}, {{5, kTextBounds}, CaseInput::kTexts}}, {{"count", 7}}}},
           .known_answers = {{"positions", nullptr, 0x85fb917a08b78f11}},
           .follows_texts = true}};
}

}  // namespace samesum::ops
