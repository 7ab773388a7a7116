#include <memory>

#include "ops/registry.h"

namespace samesum::ops {
namespace {

// Only the shape changes, so nothing is computed.
class FlattenOperator final : public Operator {
 public:
  using Operator::Operator;

  void Forward(const Call& /*call*/) const override {}
  WideCall::Array Wide(const WideCall& call) const override {
    return {call.inputs[0].begin(), call.inputs[0].end()};
  }
};

absl::StatusOr<OperatorPointer> MakeFlatten(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  return std::make_shared<FlattenOperator>(Signature{.inputs = {input},
                                                     .output = {{input.size()}},
                                                     .placing = Signature::Output::kIsInput,
                                                     .gradient = Signature::Gradient::kIsGradient,
                                                     .zeros = Signature::Zeros::kDroppedOrWasZero});
}

}  // namespace

SAMESUM_OPERATORS(flatten) {
  return {{.name = "flatten", .make = MakeFlatten, .cases = {{{{{2, 3, 5}}}}}}};
}

}  // namespace samesum::ops
