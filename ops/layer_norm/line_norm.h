#ifndef SAMESUM_OPS_LAYER_NORM_LINE_NORM_H_
#define SAMESUM_OPS_LAYER_NORM_LINE_NORM_H_

#include "ops/layer_norm/kernels.h"
#include "ops/linear_operator.h"

namespace samesum::ops {

// A norm of each run of values that is as long as its weight. See LayerNorm for one with no bias.
class LineNorm : public Operator {
 public:
  // It saves two floats for each run.
  LineNorm(Signature signature, double epsilon)
      : Operator(std::move(signature)), epsilon_(static_cast<float>(epsilon)) {}

  void Forward(const Call& call) const final {
    const Range mine = call.share.Of(call.output.size() / n());
    const int64_t at = mine.begin * n();
    Launch(*call.device, LayerNorm{mine.size(), n(), epsilon_, call.inputs[0].floats() + at,
                                   call.parameters[0], BiasIn(call.parameters),
                                   call.output.floats() + at, SavedOf(call) + mine.begin});
  }

  void ParameterGradients(const Call& call) const final {
    Launch(*call.device,
           ScaleGradients{
               call.output.size() / n(),
               call.grain * signature().output.size() / n(),
               n(),
               call.MyValues(n()),
               {.means = call.saved, .to_inverse = 1, .lines = 1, .stride = 2, .by_channel = false},
               call.inputs[0].floats(),
               call.output_gradient.floats(),
               call.parameter_gradients[0],
               BiasIn(call.parameter_gradients)});
  }

  void InputGradients(const Call& call) const final {
    const Range mine = call.share.Of(call.output.size() / n());
    const int64_t at = mine.begin * n();
    Launch(*call.device,
           LayerNormGradient{mine.size(), n(), call.inputs[0].floats() + at, call.parameters[0],
                             SavedOf(call) + mine.begin, call.output_gradient.floats() + at,
                             call.input_gradients[0].floats() + at,
                             /*centers=*/BiasIn(call.parameters) != nullptr});
  }

 protected:
  int64_t n() const { return signature().parameters[0].shape[0]; }
  float epsilon() const { return epsilon_; }

 private:
  static Standardizer* SavedOf(const Call& call) {
    return reinterpret_cast<Standardizer*>(call.saved);
  }

  const float epsilon_;
};

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_LAYER_NORM_LINE_NORM_H_
