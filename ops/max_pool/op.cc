#include <cstdint>
#include <memory>
#include <utility>

#include "ops/max_pool/kernels.h"
#include "ops/registry.h"
#include "ops/windows.h"

namespace samesum::ops {
namespace {

class MaxPoolOperator final : public Operator {
 public:
  MaxPoolOperator(const TensorType& input, TensorType output, const Window& window)
      : Operator({.inputs = {input}, .output = std::move(output), .needs_inputs = true}),
        window_(window) {}

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device, MaxPool{window_, mine.size(), call.inputs[0].Rows(mine).floats(),
                                 call.output.Rows(mine).floats()});
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.MyRows();
    Launch(*call.device, MaxPoolGradient{window_, mine.size(), call.inputs[0].Rows(mine).floats(),
                                         call.output_gradient.Rows(mine).floats(),
                                         call.input_gradients[0].Rows(mine).floats()});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t channels = window_.in_channels;
    WideCall::Array y(call.rows * window_.out_size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      int64_t best = -1;
      ForEachTap(window_, i / channels, [&](int64_t /*tap*/, int64_t at) {
        if (best < 0 || call.pinned[at + i % channels] > call.pinned[best])
          best = at + i % channels;
      });
      y[i] = call.inputs[0][best];
    }
    return y;
  }

 private:
  const Window window_;
};

absl::StatusOr<OperatorPointer> MakeMaxPool(const Request& request) {
  request.settings.SetDefault("stride", request.settings.List("window"));
  ASSIGN_OR_RETURN(const Window window, SlideOver(request, "window", 1));
  return std::make_shared<MaxPoolOperator>(request.inputs[0], ImageOf(window), window);
}

// One window over all positions.
absl::StatusOr<OperatorPointer> MakeGlobalMaxPool(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  const Window window{
      {.in = input.positions(), .size = input.positions()}, {}, input.channels(), input.channels()};
  return std::make_shared<MaxPoolOperator>(input, TensorType{{input.channels()}}, window);
}

void TryMaxPool(Trial& t) {
  const float* const x = t.Hard(2 * kTrialPool.in_size());
  const float* const dy = t.In(2 * kTrialPool.out_size());
  Launch(t.device, MaxPool{kTrialPool, 2, x, t.Out(2 * kTrialPool.out_size())});
  Launch(t.device, MaxPoolGradient{kTrialPool, 2, x, dy, t.Out(2 * kTrialPool.in_size())});
}

}  // namespace

SAMESUM_OPERATORS(max_pool) {
  return {{.name = "max_pool",
           .make = MakeMaxPool,
           .cases = {{{{{7, 6, 19}}},
                      {{"window", Shape{3, 3}}, {"stride", Shape{2, 1}}, {"padding", "same"}}}},
           .known_answers = {{"max_pool", TryMaxPool, 0xdbff9f7b19818c27}}},
          {.name = "global_max_pool", .make = MakeGlobalMaxPool, .cases = {{{{{3, 4, 19}}}}}}};
}

}  // namespace samesum::ops
