#include <cstdint>
#include <memory>

#include "ops/global_avg_pool/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

class GlobalAvgPoolOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    const View x = call.inputs[0].Rows(call.MyRows());
    Launch(*call.device, MeanOfPositions{x.rows, x.positions, x.channels, x.As<const float>(),
                                         call.output.Rows(call.MyRows()).floats()});
  }

  void InputGradients(const Call& call) const override {
    const View dx = call.input_gradients[0].Rows(call.MyRows());
    Launch(*call.device,
           MeanOfPositionsGradient{dx.rows, dx.positions, dx.channels,
                                   call.output_gradient.Rows(call.MyRows()).floats(), dx.floats()});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const TensorType& x = signature().inputs[0];
    WideCall::Array y(call.rows * x.channels());
    for (int64_t i = 0; i < call.rows * x.size(); ++i) {
      y[i / x.size() * x.channels() + i % x.channels()] +=
          call.inputs[0][i] / static_cast<double>(x.positions());
    }
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeGlobalAvgPool(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType x, request.OneInput());
  return std::make_shared<GlobalAvgPoolOperator>(
      Signature{.inputs = {x}, .output = {{x.channels()}}});
}

}  // namespace

SAMESUM_OPERATORS(global_avg_pool) {
  return {{.name = "global_avg_pool",
           .make = MakeGlobalAvgPool,
           .cases = {{{{{3, 4, 19}}}}, {{{{23, 23, 3}}}, {}, /*large=*/true}},
           .known_answers = {{"global_avg_pool", nullptr, 0xea19fbf04123a7eb}}}};
}

}  // namespace samesum::ops
