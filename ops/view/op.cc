#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ops/registry.h"
#include "ops/view/walks.h"

namespace samesum::ops {
namespace {

class ViewOperator final : public Operator {
 public:
  // The axes lead from the input to the output.
  ViewOperator(const TensorType& input, const Shape& shape, std::vector<WalkAxis> axes,
               int64_t offset)
      : Operator(SignatureOf(input, shape, WalkOver(axes))),
        axes_(std::move(axes)),
        offset_(offset),
        forward_(WalkOver(axes_)),
        distinct_(Backwards(/*repeating=*/false)),
        repeats_(Backwards(/*repeating=*/true)) {}

  void Forward(const Call& call) const override {
    if (signature().placing != Signature::Output::kIsInput)
      CopyMyRows(call, forward_, call.inputs[0], offset_, call.output, 0);
  }

  void InputGradients(const Call& call) const override {
    const View& dx = call.input_gradients[0];
    if (distinct_.steps < signature().inputs[0].size()) ClearMyRows(call, dx);
    if (repeats_.steps == 1)
      return CopyMyRows(call, distinct_, call.output_gradient, 0, dx, offset_);
    Launch(*call.device, TotalAlongWalk{call.MyRows().size(), distinct_, repeats_,
                                        MyRowsOf<const float>(call, call.output_gradient),
                                        MyRowsOf<float>(call, dx, offset_)});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t size = signature().output.size();
    WideCall::Array y(call.rows * size);
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      int64_t at = i / size * signature().inputs[0].size() + offset_;
      for (const WalkAxis& axis : axes_) at += i / axis.to % axis.size * axis.from;
      y[i] = call.inputs[0][at];
    }
    return y;
  }

 private:
  static Signature SignatureOf(const TensorType& input, const Shape& shape, const TwinWalk& walk) {
    Signature signature{.inputs = {input}, .output = {shape}};
    if (walk.steps == input.size() && (walk.axes == 0 || (walk.axes == 1 && walk.from[0] == 1))) {
      signature.placing = Signature::Output::kIsInput;
      signature.gradient = Signature::Gradient::kIsGradient;
    }
    return signature;
  }

  // From the output to the input, over the axes that repeat or over the others.
  TwinWalk Backwards(bool repeating) const {
    std::vector<WalkAxis> axes = axes_;
    std::erase_if(axes, [&](const WalkAxis& axis) { return (axis.from == 0) != repeating; });
    return Reversed(WalkOver(axes));
  }

  const std::vector<WalkAxis> axes_;
  const int64_t offset_;
  const TwinWalk forward_;
  const TwinWalk distinct_;
  const TwinWalk repeats_;
};

// Only a stride of 0 may take a value twice, so each axis must step past all that the finer ones
// reach.
absl::Status CheckReach(const Request& request, std::vector<WalkAxis> axes, int64_t offset) {
  std::ranges::sort(axes, {}, &WalkAxis::from);
  const int64_t size = request.inputs[0].size();
  int64_t reach = 0;
  for (const WalkAxis& axis : axes) {
    if (axis.from < 0 || (axis.size > 1 && axis.from > 0 && axis.from <= reach)) {
      return Invalid("%s.strides: each must be 0, or step past all that the smaller ones reach",
                     request.path);
    }
    reach += (axis.size - 1) * axis.from;
  }
  if (offset >= 0 && offset + reach < size) return absl::OkStatus();
  return Invalid("%s: reads from value %d to value %d, but its input has %d", request.path, offset,
                 offset + reach, size);
}

absl::StatusOr<OperatorPointer> MakeView(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  const Settings& settings = request.settings;
  const Shape shape = settings.List("shape");
  if (shape.empty()) return Invalid("%s.shape: is missing", request.path);
  RETURN_IF_ERROR(Within(request.path + ".shape", CheckTensorShape(shape)));
  const Shape sizes = settings.Has("sizes") ? settings.List("sizes") : shape;
  RETURN_IF_ERROR(Within(request.path + ".sizes", CheckTensorShape(sizes)));
  if (ElementCount(sizes) != ElementCount(shape) || sizes.size() > TwinWalk::kMostAxes) {
    return Invalid("%s.sizes: must be at most %d axes that hold the %d values of `shape`, not %s",
                   request.path, TwinWalk::kMostAxes, ElementCount(shape), ShapeText(sizes));
  }
  if (!settings.Has("strides") && ElementCount(shape) != input.size()) {
    return Invalid("%s.shape: without `strides` it must hold all of %s, but is %s", request.path,
                   ShapeText(input.shape), ShapeText(shape));
  }
  const Shape in_order = StridesInOrder(sizes);
  const Shape strides = settings.Has("strides") ? settings.List("strides") : in_order;
  if (strides.size() != sizes.size())
    return Invalid("%s.strides: needs one for each of %s", request.path, ShapeText(sizes));
  std::vector<WalkAxis> axes(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) axes[i] = {sizes[i], strides[i], in_order[i]};
  RETURN_IF_ERROR(CheckReach(request, axes, settings.Int("offset")));
  return std::make_shared<ViewOperator>(input, shape, std::move(axes), settings.Int("offset"));
}

}  // namespace

SAMESUM_OPERATORS(view) {
  return {{.name = "view",
           .make = MakeView,
           .cases =
               {{{{{2, 3, 5}}}, {{"shape", Shape{6, 5}}}},
                {{{{2, 3, 5}}},
                 {{"shape", Shape{5, 6}}, {"sizes", Shape{5, 3, 2}}, {"strides", Shape{1, 5, 15}}}},
                {{{{4, 21}}}, {{"shape", Shape{2, 19}}, {"strides", Shape{42, 1}}, {"offset", 22}}},
                {{{{2, 19}}}, {{"shape", Shape{3, 2, 2, 17}}, {"strides", Shape{0, 19, 0, 1}}}},
                {{{{7}}}, {{"shape", Shape{3, 9}}, {"strides", Shape{2, 0}}, {"offset", 1}}},
                {{{{3}}}, {{"shape", Shape{531, 3}}, {"strides", Shape{0, 1}}}, /*large=*/true},
                {{{{531}}}, {{"shape", Shape{3, 531}}, {"strides", Shape{0, 1}}}, /*large=*/true}},
           .known_answers = {{"view", nullptr, 0xa6782b49d117612a}}}};
}

}  // namespace samesum::ops
