// Makes an operator of a formula.

#ifndef SAMESUM_OPS_ELEMENTWISE_OPERATOR_H_
#define SAMESUM_OPS_ELEMENTWISE_OPERATOR_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "ops/elementwise.h"
#include "ops/registry.h"

namespace samesum::ops {

// For operators that take one in, a block at a time.
class Elementwise : public Operator {
 public:
  using Operator::Operator;

  virtual void Apply(const Device& device, int64_t n, const float* x, float* y) const = 0;
  // `saved` is the input or the output, whichever the signature needs.
  virtual void ApplyGradient(const Device& device, int64_t n, const float* saved, const float* dy,
                             float* dx) const = 0;

  void Forward(const Call& call) const final {
    const Range mine = call.MyValues(call.output.size());
    Apply(*call.device, mine.size(), call.inputs[0].floats() + mine.begin,
          call.output.floats() + mine.begin);
  }

  void InputGradients(const Call& call) const final {
    const Range mine = call.MyValues(call.output.size());
    const View& saved = signature().needs_output ? call.output : call.inputs[0];
    ApplyGradient(*call.device, mine.size(), saved.floats() + mine.begin,
                  call.output_gradient.floats() + mine.begin,
                  call.input_gradients[0].floats() + mine.begin);
  }
};

// The binary64 twin of a formula. See WideCall for `pinned`.
using WideFormula = std::function<double(double x, double pinned)>;

inline double WideLog1pExp(double x) {
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

template <typename Formula>
class FormulaOperator final : public Elementwise {
 public:
  FormulaOperator(Signature signature, Formula formula, WideFormula wide)
      : Elementwise(std::move(signature)), formula_(formula), wide_(std::move(wide)) {}

  const Formula& formula() const { return formula_; }

  void Apply(const Device& device, int64_t n, const float* x, float* y) const override {
    Launch(device, Map<Formula>{formula_, n, x, y});
  }

  void ApplyGradient(const Device& device, int64_t n, const float* saved, const float* dy,
                     float* dx) const override {
    Launch(device, MapGradient<Formula>{formula_, n, saved, dy, dx});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.pinned.size());
    std::ranges::transform(call.inputs[0], call.pinned, y.begin(), wide_);
    return y;
  }

 private:
  const Formula formula_;
  const WideFormula wide_;
};

// `signature` need only say what is particular to the formula.
template <typename Formula>
absl::StatusOr<OperatorPointer> MakeElementwise(const Request& request, Formula formula,
                                                WideFormula wide, Signature signature = {}) {
  ASSIGN_OR_RETURN(signature.output, request.OneInput());
  signature.inputs = request.inputs;
  signature.needs_inputs = !Formula::kSavesOutput;
  signature.needs_output = Formula::kSavesOutput;
  signature.placing = Signature::Output::kOverInput;
  signature.gradient = Signature::Gradient::kOverGradient;
  signature.positionwise = true;
  if constexpr (requires { Activation::Of(formula); })
    signature.activation = Activation::Of(formula);
  return std::make_shared<FormulaOperator<Formula>>(std::move(signature), formula, std::move(wide));
}

// For a known answer: the formula at the edges of float32, and on mixed values.
template <typename Formula>
const float* TryValues(Trial& t, Formula formula) {
  const float* const x = t.Hard(kLong);
  Launch(t.device, Map<Formula>{formula, kLong, x, t.Out(kLong)});
  return x;
}

template <typename Formula>
void TryFormula(Trial& t, Formula formula) {
  const float* const x = TryValues(t, formula);
  const float* const dy = t.In(kLong);
  Launch(t.device, MapGradient<Formula>{formula, kLong, x, dy, t.Out(kLong)});
}

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_ELEMENTWISE_OPERATOR_H_
