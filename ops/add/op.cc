#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/registry.h"

namespace samesum::ops {
namespace {

// The tree over its inputs.
class AddOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& call) const override {
    thread_local std::vector<Addend> addends;
    addends.clear();
    for (const View& input : call.inputs) {
      addends.push_back(
          {input.floats(), MergesAfter(std::ssize(addends), std::ssize(call.inputs))});
    }
    call.device->Fold(addends, call.MyValues(call.output.size()), call.output.floats());
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y(call.pinned.size());
    for (const std::span<const double> x : call.inputs)
      std::ranges::transform(y, x, y.begin(), std::plus());
    return y;
  }
};

absl::StatusOr<OperatorPointer> MakeAdd(const Request& request) {
  const std::vector<TensorType>& inputs = request.inputs;
  if (inputs.size() < 2) return Invalid("%s: needs two or more names in \"inputs\"", request.path);
  for (const TensorType& input : inputs) {
    if (input.element != Element::kFloat32)
      return Invalid("%s: takes numbers, not tokens", request.path);
    if (input.shape == inputs[0].shape) continue;
    return Invalid("%s: its inputs must have one shape, not %s and %s", request.path,
                   ShapeText(inputs[0].shape), ShapeText(input.shape));
  }
  return std::make_shared<AddOperator>(Signature{.inputs = inputs,
                                                 .output = inputs[0],
                                                 .placing = Signature::Output::kOverInput,
                                                 .gradient = Signature::Gradient::kIsGradient,
                                                 .positionwise = true});
}

}  // namespace

SAMESUM_OPERATORS(add) {
  return {{.name = "add", .make = MakeAdd, .cases = {{{{{2, 19}}, {{2, 19}}, {{2, 19}}}}}}};
}

}  // namespace samesum::ops
