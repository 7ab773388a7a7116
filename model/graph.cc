#include "model/graph.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/checkpoint.h"
#include "model/layer_shapes.h"
#include "model/optimizer.h"
#include "model/synthetic.h"

namespace samesum {
namespace {

constexpr int kMaxLayers = 4096;
constexpr size_t kMaxNameBytes = 128;

// Counts of rows and classes are held in binary32, which is exact up to here.
constexpr int kMaxCount = 1 << 24;

absl::Status CheckVersions(v1::Job& job) {
  if (job.format_version() == 0) job.set_format_version(kFormatVersion);
  if (job.numerics_version() == 0) job.set_numerics_version(kNumericsVersion);
  if (job.format_version() != kFormatVersion) {
    return Invalid("format_version: is %d, but this release knows only %d", job.format_version(),
                   kFormatVersion);
  }
  if (job.numerics_version() != kNumericsVersion) {
    return Invalid("numerics_version: is %d, but this release knows only %d",
                   job.numerics_version(), kNumericsVersion);
  }
  return absl::OkStatus();
}

absl::Status CheckBatches(v1::Job& job) {
  if (job.batch_size() < 1 || job.batch_size() > kMaxCount) {
    return Invalid("batch_size: must be from 1 to %d, not %d", kMaxCount, job.batch_size());
  }
  if (!job.has_grain()) {
    job.set_grain(static_cast<int>(std::bit_floor(std::clamp(job.batch_size() / 16U, 1U, 256U))));
  }
  if (job.grain() < 1 || !std::has_single_bit(static_cast<uint32_t>(job.grain()))) {
    return Invalid("grain: must be a power of two, not %d", job.grain());
  }
  if (!job.has_epochs()) job.set_epochs(1);
  if (job.epochs() < 1) return Invalid("epochs: must be at least 1, not %d", job.epochs());
  return absl::OkStatus();
}

absl::Status CheckData(const Graph& graph, v1::Data& data) {
  if (!data.target_columns().empty() || !data.targets_key().empty()) {
    if (data.targets().empty()) data.set_targets(data.inputs());
    if (data.test_targets().empty()) data.set_test_targets(data.test_inputs());
  }
  if (data.has_synthetic()) {
    if (!data.inputs().empty() || !data.test_inputs().empty())
      return Invalid("data.synthetic: takes the place of files, so name none");
    RETURN_IF_ERROR(CheckSynthetic(graph, *data.mutable_synthetic()));
  }
  if (!data.has_divide_by()) data.set_divide_by(1);
  if (!std::isnormal(static_cast<float>(data.divide_by()))) {
    return Invalid("data.divide_by: must be finite and not zero in float32, not %g",
                   data.divide_by());
  }
  if (data.inputs().empty() != data.targets().empty()) {
    return Invalid("data.%s: is missing; inputs and targets come together",
                   data.inputs().empty() ? "inputs" : "targets");
  }
  if (data.test_inputs().empty() != data.test_targets().empty()) {
    return Invalid("data.%s: is missing; test_inputs and test_targets come together",
                   data.test_inputs().empty() ? "test_inputs" : "test_targets");
  }
  return absl::OkStatus();
}

absl::Status AddInput(Graph& graph) {
  const Shape shape(graph.job.input_shape().begin(), graph.job.input_shape().end());
  if (shape.empty()) return Invalid("input_shape: is missing; give the shape of one row");
  RETURN_IF_ERROR(Within("input_shape", CheckTensorShape(shape)));
  graph.nodes.push_back({.name = "input", .shape = shape});
  return absl::OkStatus();
}

absl::Status Connect(const std::string& path, v1::Layer& layer, Graph& graph, Node& node) {
  const auto find = [&](const std::string& name) {
    return std::ranges::find(graph.nodes, name, &Node::name);
  };
  const auto is_control = [](unsigned char letter) { return letter < 0x20 || letter == 0x7F; };
  if (node.name.size() > kMaxNameBytes || std::ranges::any_of(node.name, is_control)) {
    return Invalid("%s.name: must have at most %d bytes and no control characters", path,
                   kMaxNameBytes);
  }
  if (find(node.name) != graph.nodes.end()) {
    return Invalid("%s.name: %s is taken; names must differ", path, Quoted(node.name));
  }
  if (layer.inputs().empty()) layer.add_inputs(graph.nodes.back().name);
  for (const std::string& name : layer.inputs()) {
    const auto input = find(name);
    if (input == graph.nodes.end()) {
      return Invalid("%s.inputs: %s is neither an earlier layer nor \"input\"", path, Quoted(name));
    }
    node.inputs.push_back(static_cast<int>(input - graph.nodes.begin()));
    node.trained = node.trained || input->trained;
    ++input->readers;
  }
  return absl::OkStatus();
}

absl::Status FindTransposed(const std::string& name, const Graph& graph, Parameter& weight) {
  const auto other = std::ranges::find(graph.nodes, name, &Node::name);
  if (other == graph.nodes.end() || other->kind != v1::Layer::kDense)
    return Invalid("%s is not an earlier dense layer", Quoted(name));
  weight.transpose_of = other->parameters[0];
  const Shape& shape = graph.parameters[other->parameters[0]].shape;
  if (shape == Shape{weight.shape[1], weight.shape[0]}) return absl::OkStatus();
  return Invalid("the weights of %s are %s, but these are %s", Quoted(name), ShapeText(shape),
                 ShapeText(weight.shape));
}

absl::Status AddLayer(int index, Graph& graph) {
  v1::Layer& layer = *graph.job.mutable_layers(index);
  const std::string path = absl::StrFormat("layers[%d]", index);
  if (layer.kind_case() == v1::Layer::KIND_NOT_SET) {
    return Invalid(R"(%s: needs a kind, such as "relu": {})", path);
  }
  const std::string kind = v1::Layer::descriptor()->FindFieldByNumber(layer.kind_case())->name();
  if (layer.name().empty()) layer.set_name(absl::StrFormat("%s_%d", kind, index + 1));
  Node node{.name = layer.name(), .kind = layer.kind_case()};
  RETURN_IF_ERROR(Connect(path, layer, graph, node));

  std::vector<Shape> inputs(node.inputs.size());
  std::ranges::transform(node.inputs, inputs.begin(), [&](int i) { return graph.nodes[i].shape; });
  ASSIGN_OR_RETURN(LayerShapes shapes, InferShapes(path + "." + kind, layer, inputs));
  if (const std::string& other = layer.dense().transpose_of(); !other.empty()) {
    RETURN_IF_ERROR(
        Within(path + ".dense.transpose_of", FindTransposed(other, graph, shapes.parameters[0])));
  }
  node.shape = std::move(shapes.output);
  node.window = shapes.window;
  for (Parameter& parameter : shapes.parameters) {
    parameter.name = node.name + "." + parameter.name;
    parameter.node = index + 1;
    node.parameters.push_back(static_cast<int>(graph.parameters.size()));
    node.trained = true;
    graph.parameters.push_back(std::move(parameter));
  }
  graph.nodes.push_back(std::move(node));
  return absl::OkStatus();
}

absl::Status AddLayers(Graph& graph) {
  const int count = graph.job.layers_size();
  if (count < 1 || count > kMaxLayers) {
    return Invalid("layers: there must be from 1 to %d, not %d", kMaxLayers, count);
  }
  for (int index = 0; index < count; ++index) RETURN_IF_ERROR(AddLayer(index, graph));
  for (int index = 1; index < count; ++index) {
    if (graph.nodes[index].readers == 0) {
      return Invalid("layers[%d]: no layer reads %s; only the last one feeds the loss", index - 1,
                     Quoted(graph.nodes[index].name));
    }
  }
  if (graph.parameters.empty()) return Invalid("layers: none has weights to train");
  return absl::OkStatus();
}

absl::StatusOr<LossKind> CheckLoss(v1::Job::Loss loss, const Node& output) {
  switch (loss) {
    case v1::Job::softmax_cross_entropy:
      if (output.size() != output.shape.back() || output.size() < 2 || output.size() > kMaxCount) {
        return Invalid(
            "loss: softmax_cross_entropy needs one output for each of 2 to %d classes, but the "
            "last layer gives %s",
            kMaxCount, ShapeText(output.shape));
      }
      return LossKind::kSoftmaxCrossEntropy;
    case v1::Job::sigmoid_cross_entropy:
      return LossKind::kSigmoidCrossEntropy;
    case v1::Job::sum_squared_error:
      return LossKind::kSumSquaredError;
    case v1::Job::mean_squared_error:
      return LossKind::kMeanSquaredError;
    default:
      return Invalid(
          "loss: is missing; choose from softmax_cross_entropy, sigmoid_cross_entropy, "
          "sum_squared_error, mean_squared_error");
  }
}

}  // namespace

absl::StatusOr<Graph> Graph::Build(v1::Job job) {
  Graph graph{.job = std::move(job)};
  RETURN_IF_ERROR(CheckVersions(graph.job));
  RETURN_IF_ERROR(AddInput(graph));
  RETURN_IF_ERROR(AddLayers(graph));
  ASSIGN_OR_RETURN(graph.loss, CheckLoss(graph.job.loss(), graph.output()));
  RETURN_IF_ERROR(CheckOptimizer(*graph.job.mutable_optimizer()));
  RETURN_IF_ERROR(CheckBatches(graph.job));
  RETURN_IF_ERROR(CheckData(graph, *graph.job.mutable_data()));
  if (!v1::Job::OnNonFinite_IsValid(graph.job.on_non_finite()))
    return Invalid("on_non_finite: must be stop or skip");
  return graph;
}

bool Graph::IsPositionwise() const {
  return std::ranges::none_of(job.layers(), [](const v1::Layer& layer) {
    return layer.has_conv2d() || layer.has_avg_pool() || layer.has_max_pool() ||
           layer.has_flatten();
  });
}

int64_t Graph::parameter_count() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters) count += parameter.size();
  return count;
}

}  // namespace samesum
