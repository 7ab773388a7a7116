#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "ops/registry.h"
#include "ops/top_k/kernels.h"

namespace samesum::ops {
namespace {

class TopKOperator final : public Operator {
 public:
  TopKOperator(const TensorType& input, int64_t k)
      : Operator({.inputs = {input},
                  .output = input,
                  .needs_inputs = true,
                  .gradient = Signature::Gradient::kOverGradient,
                  .zeros = Signature::Zeros::kDroppedOrWasZero,
                  .positionwise = true}),
        k_(k) {}

  void Forward(const Call& call) const override { Keep(call, call.inputs[0], call.output); }
  void InputGradients(const Call& call) const override {
    Keep(call, call.output_gradient, call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.pinned.size());
    std::vector<int64_t> order(signature().output.channels());
    for (int64_t line = 0; line < std::ssize(y); line += std::ssize(order)) {
      std::iota(order.begin(), order.end(), line);
      std::ranges::partial_sort(order, order.begin() + k_, {},
                                [&](int64_t i) { return std::pair(-call.pinned[i], i); });
      for (const int64_t i : std::span(order).first(k_)) y[i] = call.inputs[0][i];
    }
    return y;
  }

 private:
  void Keep(const Call& call, const View& values, const View& kept) const {
    const Range lines = call.share.Of(kept.lines());
    const int64_t at = lines.begin * kept.channels;
    Launch(*call.device, KeepTopK{lines.size(), kept.channels, k_, call.inputs[0].floats() + at,
                                  values.floats() + at, kept.floats() + at});
  }

  const int64_t k_;
};

absl::StatusOr<OperatorPointer> MakeTopK(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  const int64_t k = request.settings.Int("k");
  if (k >= 1 && k <= input.channels()) return std::make_shared<TopKOperator>(input, k);
  return Invalid("%s.k: must be from 1 to the last axis, %d, not %d", request.path,
                 input.channels(), k);
}

void TryTopK(Trial& t) {
  const float* const x = t.Hard(2 * kLong);
  Launch(t.device, KeepTopK{2, kLong, 40, x, x, t.Out(2 * kLong)});
}

}  // namespace

SAMESUM_OPERATORS(top_k) {
  return {{.name = "top_k",
           .make = MakeTopK,
           .cases = {{{{{2, 37}}}, {{"k", 5}}}},
           .known_answers = {{"top_k", TryTopK, 0xfae1de0a8388549b}}}};
}

}  // namespace samesum::ops
