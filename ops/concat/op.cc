#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ops/registry.h"
#include "ops/view/walks.h"

namespace samesum::ops {
namespace {

class ConcatOperator final : public Operator {
 public:
  // The axes before the joined one cut each row into `runs`.
  ConcatOperator(Signature given, int64_t runs) : Operator(std::move(given)), runs_(runs) {
    int64_t offset = 0;
    for (const TensorType& input : signature().inputs) {
      const int64_t length = input.size() / runs;
      const WalkAxis axes[] = {{runs, length, signature().output.size() / runs}, {length, 1, 1}};
      parts_.push_back({WalkOver(axes), std::exchange(offset, offset + length)});
    }
  }

  void Forward(const Call& call) const override {
    for (size_t k = 0; k < parts_.size(); ++k)
      CopyMyRows(call, parts_[k].walk, call.inputs[k], 0, call.output, parts_[k].offset);
  }

  void InputGradients(const Call& call) const override {
    for (size_t k = 0; k < parts_.size(); ++k) {
      CopyMyRows(call, Reversed(parts_[k].walk), call.output_gradient, parts_[k].offset,
                 call.input_gradients[k], 0);
    }
  }

  WideCall::Array Wide(const WideCall& call) const override {
    WideCall::Array y;
    for (int64_t run = 0; run < call.rows * runs_; ++run) {
      for (const std::span<const double> x : call.inputs) {
        const size_t length = x.size() / (call.rows * runs_);
        std::ranges::copy(x.subspan(run * length, length), std::back_inserter(y));
      }
    }
    return y;
  }

 private:
  struct Part {
    TwinWalk walk;
    int64_t offset;  // In the output.
  };

  const int64_t runs_;
  std::vector<Part> parts_;
};

absl::StatusOr<OperatorPointer> MakeConcat(const Request& request) {
  const std::vector<TensorType>& inputs = request.inputs;
  if (inputs.size() < 2) return Invalid("%s: needs two or more names in \"inputs\"", request.path);
  Shape shape = inputs[0].shape;
  const int64_t rank = std::ssize(shape);
  const int64_t given = request.settings.Int("axis");
  if (given < -rank || given >= rank)
    return Invalid("%s.axis: %s has no axis %d", request.path, ShapeText(shape), given);
  const int64_t axis = (given + rank) % rank;
  int64_t length = 0;
  for (const TensorType& input : inputs) {
    if (input.element != Element::kFloat32)
      return Invalid("%s: takes numbers, not tokens", request.path);
    if (std::ssize(input.shape) == rank) length += shape[axis] = input.shape[axis];
    if (input.shape == shape) continue;
    return Invalid("%s: its inputs may differ only along axis %d, but they are %s and %s",
                   request.path, axis, ShapeText(inputs[0].shape), ShapeText(input.shape));
  }
  shape[axis] = length;
  RETURN_IF_ERROR(Within(request.path + ": its output", CheckTensorShape(shape)));
  return std::make_shared<ConcatOperator>(Signature{.inputs = inputs, .output = {shape}},
                                          ElementCount({shape.begin(), shape.begin() + axis}));
}

}  // namespace

SAMESUM_OPERATORS(concat) {
  return {{.name = "concat",
           .make = MakeConcat,
           .cases = {{{{{1, 19}}, {{3, 19}}}},
                     {{{{2, 3, 1}}, {{2, 3, 17}}, {{2, 3, 2}}}, {{"axis", -1}}}},
           .known_answers = {{"concat", nullptr, 0xafc890b7662057a9}}}};
}

}  // namespace samesum::ops
