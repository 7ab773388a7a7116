#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "ops/dense/kernels.h"
#include "ops/grouped_conv/kernels.h"
#include "ops/linear_operator.h"
#include "ops/windows.h"

namespace samesum::ops {
namespace {

// A job's `conv2d` with `groups`.
class GroupedConvOperator final : public Operator {
 public:
  GroupedConvOperator(Signature signature, const GroupedWindow& window)
      : Operator(std::move(signature)), window_(window) {}

  void Forward(const Call& call) const override {
    Launch(*call.device,
           GroupedOutputs{window_, call.share.Of(call.output.lines()), call.inputs[0].floats(),
                          call.parameters[0], BiasIn(call.parameters), call.output.floats()});
  }

  void ParameterGradients(const Call& call) const override {
    const View& dy = call.output_gradient;
    if (float* const dw = call.parameter_gradients[0]) {
      Launch(*call.device, GroupedWeightGradients{
                               window_, call.share.Of(window_.taps() * window_.group_inputs()),
                               call.rows(), call.grain, call.inputs[0].floats(), dy.floats(), dw});
    }
    if (float* const db = BiasIn(call.parameter_gradients)) {
      Launch(*call.device, BiasGradient{dy.lines(), call.grain * dy.positions, dy.channels,
                                        call.MyValues(dy.channels), dy.floats(), db});
    }
  }

  void InputGradients(const Call& call) const override {
    const View& dx = call.input_gradients[0];
    Launch(*call.device,
           GroupedInputGradients{window_, call.share.Of(dx.lines()), call.output_gradient.floats(),
                                 call.parameters[0], dx.floats()});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t ins = window_.group_inputs();
    const int64_t outs = window_.out_channels;
    WideCall::Array y(call.rows * window_.out_size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t first = i % outs / window_.group_outputs() * ins;
      if (call.parameters.size() > 1) y[i] = call.parameters[1][i % outs];
      ForEachTap(window_, i / outs, [&](int64_t tap, int64_t at) {
        for (int64_t in = 0; in < ins; ++in) {
          y[i] += call.inputs[0][at + first + in] *
                  call.parameters[0][(tap * ins + in) * outs + i % outs];
        }
      });
    }
    return y;
  }

 private:
  const GroupedWindow window_;
};

absl::StatusOr<OperatorPointer> MakeGroupedConv(const Request& request) {
  ASSIGN_OR_RETURN(const int64_t filters, request.Count("filters"));
  ASSIGN_OR_RETURN(const int64_t groups, request.Count("groups"));
  request.settings.SetDefault("stride", Shape{1, 1});
  ASSIGN_OR_RETURN(Window window, SlideOver(request, "kernel", 0));
  window.out_channels = filters;
  if (window.in_channels % groups != 0 || filters % groups != 0) {
    return Invalid("%s.groups: %d must divide both the %d channels and the %d filters",
                   request.path, groups, window.in_channels, filters);
  }
  Window of_a_filter = window;
  of_a_filter.in_channels /= groups;
  ASSIGN_OR_RETURN(Signature signature, LinearSignature(request, of_a_filter, ImageOf(window).shape,
                                                        {window.h.size, window.w.size,
                                                         of_a_filter.in_channels, filters}));
  signature.deferral = Signature::Deferral::kNever;
  signature.has_epilogue = false;
  return std::make_shared<GroupedConvOperator>(std::move(signature), GroupedWindow{window, groups});
}

}  // namespace

SAMESUM_OPERATORS(grouped_conv) {
  return {
      {.name = "grouped_conv",
       .make = MakeGroupedConv,
       .cases = {{{{{4, 3, 19}}},
                  {{"filters", 19}, {"groups", 19}, {"kernel", Shape{3, 3}}, {"padding", "same"}}},
                 {{{{5, 4, 6}}},
                  {{"filters", 10},
                   {"groups", 2},
                   {"kernel", Shape{3, 2}},
                   {"stride", Shape{2, 1}},
                   {"bias", false}}},
                 {{{{12, 12, 60}}},
                  {{"filters", 2}, {"groups", 2}, {"kernel", Shape{3, 3}}, {"padding", "same"}},
                  /*large=*/true}},
       .known_answers = {{"grouped_conv", nullptr, 0x63cf2996d7fbbbc4}}}};
}

}  // namespace samesum::ops
