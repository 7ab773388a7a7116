#include <cstdint>
#include <memory>

#include "ops/losses.h"
#include "ops/registry.h"
#include "ops/token_cross_entropy/kernels.h"

namespace samesum::ops {
namespace {

class TokenLossOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const View& x = call.inputs[0];
    const Range mine = call.share.Of(x.lines());
    const int64_t at = mine.begin * x.channels;
    Launch(*call.device,
           TokenLoss{mine.size(), x.channels, x.floats() + at, call.inputs[1].ints() + mine.begin,
                     call.output.floats() + mine.begin, call.input_gradients[0].floats() + at});
    if (call.token_weights == nullptr && call.log_probs == nullptr) return;
    Launch(*call.device,
           FinishTokenLosses{mine, call.token_weights, call.output.floats(), call.log_probs});
    if (call.token_weights == nullptr) return;
    Launch(*call.device, WeighLines{mine.size(), x.channels, call.token_weights + mine.begin,
                                    call.input_gradients[0].floats() + at});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t n = signature().inputs[0].channels();
    WideCall::Array losses(call.inputs[1].size());
    for (size_t line = 0; line < losses.size(); ++line) {
      const double target = call.inputs[1][line];
      if (target != kNotCounted)
        losses[line] = WideCrossEntropy(call.inputs[0].subspan(line * n, n), target);
    }
    return losses;
  }
};

absl::StatusOr<OperatorPointer> MakeTokenLoss(const Request& request) {
  const TensorType& x = request.inputs[0];
  if (x.shape.size() != 2) {
    return Invalid(
        "%s: token_cross_entropy needs logits of [positions, vocabulary], but the last layer gives "
        "%s",
        request.path, ShapeText(x.shape));
  }
  return std::make_shared<TokenLossOperator>(
      Signature{.inputs = {x, {{x.positions()}, Element::kInt32}},
                .output = {{x.positions()}},
                .gradient = Signature::Gradient::kOverInput,
                .is_loss = true,
                .saturates = true});
}

void TryTokenWeights(Trial& t) {
  const float* const weights = t.In(kLong, {0.0F, -0.0F});
  float* const losses = t.Result(kLong, t.Hard(kLong));
  Launch(t.device, FinishTokenLosses{{0, kLong}, weights, losses, t.Out(kLong)});
  Launch(t.device, WeighLines{3, kLong, weights, t.Result(3 * kLong, t.In(3 * kLong))});
}

void TryTemperature(Trial& t) {
  Launch(t.device, TemperedWeights{kLong, t.In(kLong), 64, 0.7F, t.Out(kLong)});
}

}  // namespace

SAMESUM_OPERATORS(token_cross_entropy) {
  return {{.name = "token_cross_entropy",
           .make = MakeTokenLoss,
           .cases = {{{{{3, 37}}, {{3}, CaseInput::kTargets, 37}}},
                     {{{{2, 2051}}, {{2}, CaseInput::kTargets, 2051}}, {}, /*large=*/true}},
           .known_answers = {{"token_cross_entropy", nullptr, 0xf549114937013a78},
                             {"token weights", TryTokenWeights, 0xb493a992bb27baba},
                             {"temperature", TryTemperature, 0xcabf586bc8dfef87}}}};
}

}  // namespace samesum::ops
