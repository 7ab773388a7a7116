#include "model/layer_shapes.h"

#include <algorithm>

namespace samesum {
namespace {

using Sizes = google::protobuf::RepeatedField<int32_t>;

absl::Status CheckPositive(const std::string& path, int value) {
  return value >= 1 ? absl::OkStatus() : Invalid("%s: must be at least 1, not %d", path, value);
}

absl::Status CheckPair(const std::string& path, const Sizes& pair) {
  if (pair.size() == 2 && pair[0] >= 1 && pair[1] >= 1) return absl::OkStatus();
  return Invalid("%s: must be [height, width], each at least 1, not %s", path,
                 ShapeText({pair.begin(), pair.end()}));
}

Axis Slide(int64_t in, int64_t size, int64_t stride, bool same) {
  if (!same) return {in, (in - size) / stride + 1, size, stride, 0};
  const int64_t out = CeilDiv(in, stride);
  return {in, out, size, stride, std::max<int64_t>((out - 1) * stride + size - in, 0) / 2};
}

// A window named `field` over an image, with its channels unchanged.
absl::StatusOr<Window> SlideOver(const std::string& path, const Shape& image, const char* field,
                                 const Sizes& size, const Sizes& stride, bool same) {
  RETURN_IF_ERROR(CheckPair(path + "." + field, size));
  RETURN_IF_ERROR(CheckPair(path + ".stride", stride));
  if (image.size() != 3) {
    return Invalid("%s: needs an input of [height, width, channels], not %s", path,
                   ShapeText(image));
  }
  if (!same && (size[0] > image[0] || size[1] > image[1])) {
    return Invalid("%s.%s: [%d, %d] does not fit in the input, which is %s", path, field, size[0],
                   size[1], ShapeText(image));
  }
  return Window{Slide(image[0], size[0], stride[0], same),
                Slide(image[1], size[1], stride[1], same), image[2], image[2]};
}

// The parameters of a dense layer or a convolution.
template <typename Settings>
absl::Status AddWeights(const std::string& path, Settings& settings, const Shape& shape,
                        LayerShapes& layer) {
  RETURN_IF_ERROR(Within(path + ": its weights", CheckTensorShape(shape)));
  if (!v1::Initializer_IsValid(settings.initializer())) {
    return Invalid("%s.initializer: %d is unknown", path, settings.initializer());
  }
  const int64_t fan_in = ElementCount(shape) / shape.back();
  const double gain = settings.initializer() == v1::he_normal ? 2 : 1;
  layer.parameters.push_back(
      {.name = "weight", .shape = shape, .initial_variance = gain / static_cast<double>(fan_in)});
  if (!settings.has_bias()) settings.set_bias(true);
  if (settings.bias()) layer.parameters.push_back({.name = "bias", .shape = {shape.back()}});
  return absl::OkStatus();
}

absl::StatusOr<LayerShapes> DenseShapes(const std::string& path, v1::Dense& dense,
                                        const Shape& in) {
  RETURN_IF_ERROR(CheckPositive(path + ".units", dense.units()));
  const int64_t positions = ElementCount(in) / in.back();
  LayerShapes layer{in, {{positions, positions}, {}, in.back(), dense.units()}};
  layer.output.back() = dense.units();
  RETURN_IF_ERROR(AddWeights(path, dense, {in.back(), dense.units()}, layer));
  return layer;
}

absl::StatusOr<LayerShapes> ConvShapes(const std::string& path, v1::Conv2d& conv, const Shape& in) {
  RETURN_IF_ERROR(CheckPositive(path + ".filters", conv.filters()));
  if (!v1::Conv2d::Padding_IsValid(conv.padding())) {
    return Invalid("%s.padding: %d is unknown", path, conv.padding());
  }
  if (conv.stride().empty()) conv.mutable_stride()->Resize(2, 1);
  ASSIGN_OR_RETURN(Window window, SlideOver(path, in, "kernel", conv.kernel(), conv.stride(),
                                            conv.padding() == v1::Conv2d::same));
  window.out_channels = conv.filters();
  LayerShapes layer{{window.h.out, window.w.out, conv.filters()}, window};
  RETURN_IF_ERROR(
      AddWeights(path, conv, {conv.kernel(0), conv.kernel(1), in[2], conv.filters()}, layer));
  return layer;
}

absl::StatusOr<LayerShapes> PoolShapes(const std::string& path, v1::Pool& pool, const Shape& in) {
  if (pool.stride().empty()) *pool.mutable_stride() = pool.window();
  ASSIGN_OR_RETURN(const Window window,
                   SlideOver(path, in, "window", pool.window(), pool.stride(), false));
  return LayerShapes{{window.h.out, window.w.out, in[2]}, window};
}

absl::StatusOr<LayerShapes> AddShapes(const std::string& path, const std::vector<Shape>& inputs) {
  if (inputs.size() < 2) return Invalid("%s: needs two or more names in \"inputs\"", path);
  for (const Shape& shape : inputs) {
    if (shape != inputs[0]) {
      return Invalid("%s: its inputs must have one shape, not %s and %s", path,
                     ShapeText(inputs[0]), ShapeText(shape));
    }
  }
  return LayerShapes{inputs[0]};
}

absl::StatusOr<LayerShapes> ShapesByKind(const std::string& path, v1::Layer& layer,
                                         const std::vector<Shape>& inputs) {
  if (layer.has_add()) return AddShapes(path, inputs);
  if (inputs.size() != 1) return Invalid("%s: takes one input, not %d", path, inputs.size());
  switch (layer.kind_case()) {
    case v1::Layer::kDense:
      return DenseShapes(path, *layer.mutable_dense(), inputs[0]);
    case v1::Layer::kConv2D:
      return ConvShapes(path, *layer.mutable_conv2d(), inputs[0]);
    case v1::Layer::kAvgPool:
      return PoolShapes(path, *layer.mutable_avg_pool(), inputs[0]);
    case v1::Layer::kFlatten:
      return LayerShapes{{ElementCount(inputs[0])}};
    default:
      return LayerShapes{inputs[0]};
  }
}

}  // namespace

absl::Status CheckTensorShape(const Shape& shape) {
  constexpr int64_t kMaxValues = int64_t{1} << 31;
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 1; })) {
    return Invalid("every size must be at least 1, but they are %s", ShapeText(shape));
  }
  ASSIGN_OR_RETURN(const int64_t values, ByteSize(v1::U8, shape));
  if (values > kMaxValues) {
    return Invalid("%s is %d values; the limit is %d", ShapeText(shape), values, kMaxValues);
  }
  return absl::OkStatus();
}

absl::StatusOr<LayerShapes> InferShapes(const std::string& path, v1::Layer& layer,
                                        const std::vector<Shape>& inputs) {
  ASSIGN_OR_RETURN(LayerShapes shapes, ShapesByKind(path, layer, inputs));
  RETURN_IF_ERROR(Within(path + ": its output", CheckTensorShape(shapes.output)));
  return shapes;
}

}  // namespace samesum
