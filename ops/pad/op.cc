#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ops/registry.h"
#include "ops/view/walks.h"

namespace samesum::ops {
namespace {

class PadOperator final : public Operator {
 public:
  // The axes lead from the input to the output, in which it starts at `offset`.
  PadOperator(Signature signature, std::vector<WalkAxis> axes, int64_t offset)
      : Operator(std::move(signature)),
        axes_(std::move(axes)),
        walk_(WalkOver(axes_)),
        offset_(offset) {}

  void Forward(const Call& call) const override {
    ClearMyRows(call, call.output);
    CopyMyRows(call, walk_, call.inputs[0], 0, call.output, offset_);
  }

  void InputGradients(const Call& call) const override {
    CopyMyRows(call, Reversed(walk_), call.output_gradient, offset_, call.input_gradients[0], 0);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t size = signature().output.size();
    WideCall::Array y(call.rows * size);
    for (int64_t i = 0; i < std::ssize(call.inputs[0]); ++i) {
      int64_t at = i / signature().inputs[0].size() * size + offset_;
      for (const WalkAxis& axis : axes_) at += i / axis.from % axis.size * axis.to;
      y[at] = call.inputs[0][i];
    }
    return y;
  }

 private:
  const std::vector<WalkAxis> axes_;
  const TwinWalk walk_;
  const int64_t offset_;
};

absl::StatusOr<OperatorPointer> MakePad(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  Shape shape = input.shape;
  if (shape.size() > TwinWalk::kMostAxes)
    return Invalid("%s: its input may have at most %d axes", request.path, TwinWalk::kMostAxes);
  for (const char* const side : {"before", "after"}) {
    request.settings.SetDefault(side, Shape(shape.size()));
    const Shape counts = request.settings.List(side);
    if (counts.size() != shape.size() || std::ranges::min(counts) < 0) {
      return Invalid("%s.%s: needs a count of at least 0 for each axis of %s, not %s", request.path,
                     side, ShapeText(input.shape), ShapeText(counts));
    }
    std::ranges::transform(shape, counts, shape.begin(), std::plus());
  }
  RETURN_IF_ERROR(Within(request.path + ": its output", CheckTensorShape(shape)));
  const Shape from = StridesInOrder(input.shape);
  const Shape to = StridesInOrder(shape);
  const Shape before = request.settings.List("before");
  std::vector<WalkAxis> axes(shape.size());
  int64_t offset = 0;
  for (size_t i = 0; i < shape.size(); ++i) {
    axes[i] = {input.shape[i], from[i], to[i]};
    offset += before[i] * to[i];
  }
  return std::make_shared<PadOperator>(Signature{.inputs = {input}, .output = {shape}},
                                       std::move(axes), offset);
}

}  // namespace

SAMESUM_OPERATORS(pad) {
  return {{.name = "pad",
           .make = MakePad,
           .cases = {{{{{2, 3, 19}}}, {{"before", Shape{1, 2, 0}}, {"after", Shape{0, 1, 0}}}},
                     {{{{3, 5}}}, {{"after", Shape{0, 2}}}}},
           .known_answers = {{"pad", nullptr, 0xd72c8148a60e2599}}}};
}

}  // namespace samesum::ops
