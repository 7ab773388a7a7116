#include <cstdint>
#include <memory>

#include "ops/losses.h"
#include "ops/registry.h"
#include "ops/softmax_cross_entropy/kernels.h"

namespace samesum::ops {
namespace {

class SoftmaxLossOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device,
           SoftmaxLoss{mine.size(), call.inputs[0].channels, call.inputs[0].Rows(mine).floats(),
                       call.inputs[1].Rows(mine).floats(), call.output.Rows(mine).floats(),
                       call.input_gradients[0].Rows(mine).floats()});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t n = signature().inputs[0].size();
    WideCall::Array losses(call.rows);
    for (int64_t row = 0; row < call.rows; ++row)
      losses[row] = WideCrossEntropy(call.inputs[0].subspan(row * n, n), call.inputs[1][row]);
    return losses;
  }
};

absl::StatusOr<OperatorPointer> MakeSoftmaxLoss(const Request& request) {
  // A class is held in binary32, which is exact up to here.
  constexpr int kMostClasses = 1 << 24;
  const TensorType& x = request.inputs[0];
  if (x.positions() != 1 || x.size() < 2 || x.size() > kMostClasses) {
    return Invalid(
        "%s: softmax_cross_entropy needs one output for each of 2 to %d classes, but the last "
        "layer gives %s",
        request.path, kMostClasses, ShapeText(x.shape));
  }
  return std::make_shared<SoftmaxLossOperator>(
      Signature{.inputs = {x, {{1}}}, .output = {{1}}, .is_loss = true, .saturates = true});
}

void TrySoftmaxLoss(Trial& t) {
  const float* const x = t.In(2 * kLong);
  const float* const labels = t.In(2 * kLong, {1, 0});
  float* const losses = t.Out(2);
  Launch(t.device, SoftmaxLoss{2, kLong, x, labels, losses, t.Out(2 * kLong)});
}

}  // namespace

SAMESUM_OPERATORS(softmax_cross_entropy) {
  return {{.name = "softmax_cross_entropy",
           .make = MakeSoftmaxLoss,
           .cases = {{{{{37}}, {{1}, CaseInput::kClasses, 37}}}},
           .known_answers = {{"softmax_cross_entropy", TrySoftmaxLoss, 0x32b4d124ff2bd0a4}}}};
}

}  // namespace samesum::ops
