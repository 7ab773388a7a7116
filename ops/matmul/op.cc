#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "ops/matmul/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

// [..., m, k] times [..., k, n].
class MatmulOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    Multiply(call, AsItLies(call.inputs[0], m()), AsItLies(call.inputs[1], k()), m(), k(),
             call.output);
  }

  void InputGradients(const Call& call) const override {
    const Factors dy = AsItLies(call.output_gradient, m());
    Multiply(call, dy, Turned(call.inputs[1], k()), m(), n(), call.input_gradients[0]);
    Multiply(call, Turned(call.inputs[0], m()), dy, k(), m(), call.input_gradients[1]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.rows * signature().output.size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t line = i / n();
      for (int64_t term = 0; term < k(); ++term) {
        y[i] += call.inputs[0][line * k() + term] *
                call.inputs[1][(line / m() * k() + term) * n() + i % n()];
      }
    }
    return y;
  }

 private:
  using Factors = MatrixProducts::Factors;

  int64_t m() const { return signature().output.shape.end()[-2]; }
  int64_t k() const { return signature().inputs[0].channels(); }
  int64_t n() const { return signature().output.channels(); }

  // Matrices of so many lines.
  static Factors AsItLies(const View& x, int64_t lines) {
    return {x.floats(), lines * x.channels, x.channels, 1};
  }
  static Factors Turned(const View& x, int64_t lines) {
    return {x.floats(), lines * x.channels, 1, x.channels};
  }

  static void Multiply(const Call& call, Factors a, Factors b, int64_t lines, int64_t terms,
                       const View& c) {
    Launch(*call.device, MatrixProducts{call.share, c.lines() / lines, lines, c.channels, terms, a,
                                        b, nullptr, c.floats(), call.device->tiles()});
  }
};

absl::StatusOr<OperatorPointer> MakeMatmul(const Request& request) {
  const std::vector<TensorType>& inputs = request.inputs;
  if (inputs.size() != 2 ||
      std::ranges::count(inputs, Element::kFloat32, &TensorType::element) != 2) {
    return Invalid("%s: takes two `inputs` of numbers", request.path);
  }
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  if (a.size() < 2 || a.size() != b.size() || a.back() != b.end()[-2] ||
      !std::equal(a.begin(), a.end() - 2, b.begin())) {
    return Invalid("%s: its inputs must be [..., m, k] and [..., k, n], not %s and %s",
                   request.path, ShapeText(a), ShapeText(b));
  }
  Shape shape = a;
  shape.back() = b.back();
  return std::make_shared<MatmulOperator>(
      Signature{.inputs = inputs, .output = {shape}, .needs_inputs = true});
}

}  // namespace

SAMESUM_OPERATORS(matmul) {
  return {{.name = "matmul",
           .make = MakeMatmul,
           .cases = {{{{{2, 3, 5}}, {{2, 5, 19}}}},
                     {{{{4, 1}}, {{1, 3}}}},
                     {{{{3, 2}}, {{2, 1}}}},
                     {{{{2, 531}}, {{531, 3}}}, {}, /*large=*/true},
                     {{{{65, 33}}, {{33, 129}}}, {}, /*large=*/true},
                     {{{{259, 2}}, {{2, 3}}}, {}, /*large=*/true}},
           .known_answers = {{"matmul", nullptr, 0xa75f84a01ee0c697}}}};
}

}  // namespace samesum::ops
