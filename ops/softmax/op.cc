#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <span>

#include "ops/registry.h"
#include "ops/softmax/kernels.h"

namespace samesum::ops {
namespace {

class SoftmaxOperator final : public Operator {
 public:
  SoftmaxOperator(const TensorType& type, bool logarithms)
      : Operator({.inputs = {type},
                  .output = type,
                  .needs_output = true,
                  .placing = Signature::Output::kOverInput,
                  .gradient = Signature::Gradient::kOverGradient,
                  .positionwise = true,
                  .saturates = true}),
        logarithms_(logarithms) {}

  void Forward(const Call& call) const override {
    const Range mine = call.share.Of(call.output.lines());
    const int64_t at = mine.begin * n();
    Launch(*call.device, SoftmaxOfLines{mine.size(), n(), logarithms_, call.inputs[0].floats() + at,
                                        call.output.floats() + at});
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.share.Of(call.output.lines());
    const int64_t at = mine.begin * n();
    Launch(*call.device,
           SoftmaxOfLinesGradient{mine.size(), n(), logarithms_, call.output.floats() + at,
                                  call.output_gradient.floats() + at,
                                  call.input_gradients[0].floats() + at});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y;
    for (int64_t at = 0; at < std::ssize(call.inputs[0]); at += n()) {
      const std::span<const double> line = call.inputs[0].subspan(at, n());
      const double top = std::ranges::max(line);
      double sum = 0;
      for (const double x : line) sum += std::exp(x - top);
      for (const double x : line)
        y.push_back(logarithms_ ? x - top - std::log(sum) : std::exp(x - top) / sum);
    }
    return y;
  }

 private:
  int64_t n() const { return signature().output.channels(); }

  const bool logarithms_;
};

absl::StatusOr<OperatorPointer> MakeSoftmax(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  return std::make_shared<SoftmaxOperator>(input, request.settings.Flag("log"));
}

}  // namespace

SAMESUM_OPERATORS(softmax) {
  return {
      {.name = "softmax",
       .make = MakeSoftmax,
       .cases = {{{{{3, 37}}}}, {{{{3, 37}}}, {{"log", true}}}, {{{{1031}}}, {}, /*large=*/true}},
       .known_answers = {{"softmax", nullptr, 0x55783b53321d7ad6}}}};
}

}  // namespace samesum::ops
