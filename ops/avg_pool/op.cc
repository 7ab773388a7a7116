#include <cstdint>
#include <memory>
#include <utility>

#include "ops/avg_pool/kernels.h"
#include "ops/elementwise_operator.h"
#include "ops/relu/kernels.h"
#include "ops/windows.h"

namespace samesum::ops {
namespace {

class AvgPoolOperator final : public Operator {
 public:
  AvgPoolOperator(Signature signature, const Window& window, bool relu)
      : Operator(std::move(signature)), window_(window), relu_(relu) {}

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device, AvgPool{window_, mine.size(), call.inputs[0].Rows(mine).floats(),
                                 call.output.Rows(mine).floats(), relu_});
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device,
           AvgPoolGradient{window_, mine.size(), call.output_gradient.Rows(mine).floats(),
                           call.input_gradients[0].Rows(mine).floats(),
                           relu_ ? call.inputs[0].Rows(mine).floats() : nullptr});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t channels = window_.in_channels;
    WideCall::Array y(call.rows * window_.out_size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      ForEachTap(window_, i / channels,
                 [&](int64_t, int64_t at) { y[i] += call.inputs[0][at + i % channels]; });
      y[i] /= static_cast<double>(window_.taps());
    }
    return y;
  }

  OperatorPointer FusedAfter(const OperatorPointer& producer,
                             const Device& /*device*/) const override {
    const auto* const relu = dynamic_cast<const FormulaOperator<Relu>*>(producer.get());
    if (relu == nullptr || relu->formula().least != Relu::kNoThreshold) return nullptr;
    Signature fused = signature();
    fused.needs_inputs = true;
    if (TilesTheImage(window_)) fused.gradient = Signature::Gradient::kOverInput;
    return std::make_shared<AvgPoolOperator>(std::move(fused), window_, /*relu=*/true);
  }

 private:
  const Window window_;
  const bool relu_;
};

absl::StatusOr<OperatorPointer> MakeAvgPool(const Request& request) {
  if (request.settings.Has("padding") || request.settings.Has("pad"))
    return Invalid("%s: takes no padding", request.path);
  request.settings.SetDefault("stride", request.settings.List("window"));
  ASSIGN_OR_RETURN(const Window window, SlideOver(request, "window", 1));
  return std::make_shared<AvgPoolOperator>(Signature{request.inputs, ImageOf(window)}, window,
                                           /*relu=*/false);
}

void TryAvgPool(Trial& t) {
  const float* const x = t.In(2 * kTrialPool.in_size());
  Launch(t.device, AvgPool{kTrialPool, 2, x, t.Out(2 * kTrialPool.out_size())});
  Launch(t.device, AvgPoolGradient{kTrialPool, 2, x, t.Out(2 * kTrialPool.in_size())});
}

}  // namespace

SAMESUM_OPERATORS(avg_pool) {
  return {{.name = "avg_pool",
           .make = MakeAvgPool,
           .cases = {{{{{4, 6, 19}}}, {{"window", Shape{2, 2}}}},
                     {{{{7, 6, 3}}}, {{"window", Shape{3, 2}}, {"stride", Shape{2, 1}}}}},
           .known_answers = {{"avg_pool", TryAvgPool, 0xffae511ff9c218ab}}}};
}

}  // namespace samesum::ops
