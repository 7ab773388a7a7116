#include "model/layer_shapes.h"

#include <algorithm>
#include <cmath>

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

absl::Status CheckPositiveFloat(const std::string& path, double value) {
  if (value > 0 && std::isnormal(static_cast<float>(value))) return absl::OkStatus();
  return Invalid("%s: must be positive in float32, not %g", path, value);
}

// A window named `field` over an image, with its channels unchanged. An explicit pad may be up to
// `spare` less than the window.
template <typename Settings>
absl::StatusOr<Window> SlideOver(const std::string& path, const Shape& image, const char* field,
                                 const Sizes& size, const Settings& settings, int spare) {
  RETURN_IF_ERROR(CheckPair(path + "." + field, size));
  RETURN_IF_ERROR(CheckPair(path + ".stride", settings.stride()));
  if (image.size() != 3)
    return Invalid("%s: needs an input of [height, width, channels], not %s", path,
                   ShapeText(image));
  if (!v1::Conv2d::Padding_IsValid(settings.padding()))
    return Invalid("%s.padding: %d is unknown", path, settings.padding());
  const bool same = settings.padding() == v1::Conv2d::same;
  const Sizes& pad = settings.pad();
  if (!pad.empty() && (same || (pad.size() != 2 && pad.size() != 4))) {
    return Invalid("%s.pad: must be [height, width] or [top, bottom, left, right], without `same`",
                   path);
  }
  std::array<Axis, 2> axes;
  for (int i = 0; i < 2; ++i) {
    const int64_t stride = settings.stride(i);
    int64_t before = pad.empty() ? 0 : pad[pad.size() == 2 ? i : 2 * i];
    int64_t after = pad.size() == 4 ? pad[2 * i + 1] : before;
    if (std::min(before, after) < 0 || std::max(before, after) > size[i] - spare) {
      return Invalid("%s.pad: along the %s it must be from 0 to %d", path,
                     i == 0 ? "height" : "width", size[i] - spare);
    }
    if (same) {
      const int64_t total =
          std::max<int64_t>((CeilDiv(image[i], stride) - 1) * stride + size[i] - image[i], 0);
      before = total / 2;
      after = total - before;
    }
    if (size[i] > before + image[i] + after) {
      return Invalid("%s.%s: [%d, %d] does not fit in the input, which is %s", path, field, size[0],
                     size[1], ShapeText(image));
    }
    axes[i] = {image[i], (before + image[i] + after - size[i]) / stride + 1, size[i], stride,
               before};
  }
  return Window{axes[0], axes[1], image[2], image[2]};
}

// The parameters of a dense layer or a convolution.
template <typename Settings>
absl::Status AddWeights(const std::string& path, Settings& settings, const Shape& shape,
                        LayerShapes& layer) {
  RETURN_IF_ERROR(Within(path + ": its weights", CheckTensorShape(shape)));
  if (!v1::Initializer_IsValid(settings.initializer())) {
    return Invalid("%s.initializer: %d is unknown", path, settings.initializer());
  }
  if (settings.has_uniform_limit()) {
    RETURN_IF_ERROR(CheckPositiveFloat(path + ".uniform_limit", settings.uniform_limit()));
    if (settings.uniform_limit() > 1e38 || settings.initializer() != v1::lecun_normal) {
      return Invalid("%s.uniform_limit: must be at most 1e38, and takes the initializer's place",
                     path);
    }
  }
  const int64_t fan_in = ElementCount(shape) / shape.back();
  const double gain = settings.initializer() == v1::he_normal ? 2 : 1;
  layer.parameters.push_back({.name = "weight",
                              .shape = shape,
                              .uniform_limit = settings.uniform_limit(),
                              .initial_variance = gain / static_cast<double>(fan_in)});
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
  layer.parameters[0].normalized = dense.normalize();
  return layer;
}

absl::StatusOr<LayerShapes> ConvShapes(const std::string& path, v1::Conv2d& conv, const Shape& in) {
  RETURN_IF_ERROR(CheckPositive(path + ".filters", conv.filters()));
  if (conv.stride().empty()) conv.mutable_stride()->Resize(2, 1);
  ASSIGN_OR_RETURN(Window window, SlideOver(path, in, "kernel", conv.kernel(), conv, 0));
  window.out_channels = conv.filters();
  LayerShapes layer{{window.h.out, window.w.out, conv.filters()}, window};
  RETURN_IF_ERROR(
      AddWeights(path, conv, {conv.kernel(0), conv.kernel(1), in[2], conv.filters()}, layer));
  return layer;
}

absl::StatusOr<LayerShapes> PoolShapes(const std::string& path, v1::Pool& pool, const Shape& in) {
  if (pool.stride().empty()) *pool.mutable_stride() = pool.window();
  ASSIGN_OR_RETURN(const Window window, SlideOver(path, in, "window", pool.window(), pool, 1));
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

// Of the layers that keep their input's shape.
absl::Status CheckSettings(const std::string& path, v1::Layer& layer, const Shape& in) {
  if (layer.relu().has_threshold())
    return CheckPositiveFloat(path + ".threshold", layer.relu().threshold());
  if (layer.has_leaky_relu()) {
    if (!layer.leaky_relu().has_slope()) layer.mutable_leaky_relu()->set_slope(0.01);
    return CheckPositiveFloat(path + ".slope", layer.leaky_relu().slope());
  }
  const double rate = layer.dropout().rate();
  if (layer.has_dropout() &&
      !(layer.dropout().has_rate() && rate >= 0 && static_cast<float>(rate) < 1)) {
    return Invalid("%s.rate: must be given, at least 0 and below 1", path);
  }
  if (layer.has_top_k() && (layer.top_k().k() < 1 || layer.top_k().k() > in.back())) {
    return Invalid("%s.k: must be from 1 to the last axis, %d, not %d", path, in.back(),
                   layer.top_k().k());
  }
  return absl::OkStatus();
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
      if (layer.avg_pool().padding() != v1::Conv2d::valid || !layer.avg_pool().pad().empty())
        return Invalid("%s: takes no padding", path);
      return PoolShapes(path, *layer.mutable_avg_pool(), inputs[0]);
    case v1::Layer::kMaxPool:
      return PoolShapes(path, *layer.mutable_max_pool(), inputs[0]);
    case v1::Layer::kFlatten:
      return LayerShapes{{ElementCount(inputs[0])}};
    default:
      RETURN_IF_ERROR(CheckSettings(path, layer, inputs[0]));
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
