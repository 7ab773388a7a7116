#include "model/layer.h"

#include "kernels/random.h"

namespace samesum {
namespace {

class LinearLayer : public Layer {
 public:
  explicit LinearLayer(std::unique_ptr<Linear> linear) : linear_(std::move(linear)) {}

  Needs needs() const override { return {.input = true}; }

  void SetParameters(std::span<float* const> parameters, Share share) override {
    linear_->SetWeights(parameters[0], share);
    if (share.index == 0) bias_ = BiasIn(parameters);
  }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    linear_->Forward(rows.count, x[0], bias_, y);
  }

  void InputGradient(Rows rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    linear_->InputGradient(rows.count, dy, dx);
  }

  void InputGradientAtNonzeros(Rows rows, const float* x, const float* /*y*/, const float* dy,
                               float* dx) const override {
    linear_->InputGradientAtNonzeros(rows.count, x, dy, dx);
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          std::span<float* const> gradients) const override {
    linear_->ParameterGradients(rows, grain, x, dy, share, gradients[0], BiasIn(gradients));
  }

  std::unique_ptr<KeptRows> NewKeptRows(const Device& device, const Window& window) const override {
    return linear_->NewKeptRows(device, window);
  }

 private:
  const std::unique_ptr<Linear> linear_;
  const float* bias_ = nullptr;
};

// A dense layer that divides the weights of each input by their norm.
class NormalizedLayer final : public LinearLayer {
 public:
  NormalizedLayer(std::unique_ptr<Linear> linear, const Device& device, const Window& window,
                  DeviceArray unit, DeviceArray norms)
      : LinearLayer(std::move(linear)),
        device_(device),
        window_(window),
        unit_(std::move(unit)),
        norms_(std::move(norms)) {}

  void DeriveParameters(std::span<float* const> parameters, Share share) override {
    const Range lines = share.Of(window_.in_channels);
    const int64_t at = lines.begin * window_.out_channels;
    device_.Normalize(lines.size(), window_.out_channels, parameters[0] + at, unit_.get() + at,
                      norms_.get() + lines.begin);
  }

  void SetParameters(std::span<float* const> parameters, Share share) override {
    const std::array<float*, 2> derived = {unit_.get(), parameters.back()};
    LinearLayer::SetParameters(std::span(derived).first(parameters.size()), share);
  }

  void FinishGradients(std::span<float* const> gradients, int64_t rows,
                       Share share) const override {
    const Range lines = share.Of(window_.in_channels);
    const int64_t n = window_.out_channels;
    // A few lines at a time, which stay in the cache between the two kernels.
    const int64_t at_once = std::max<int64_t>(device_.working_set_bytes() / 64 / n, 1);
    for (int64_t line = lines.begin; line < lines.end; line += at_once) {
      const int64_t count = std::min(at_once, lines.end - line);
      device_.Divide(count * n, static_cast<float>(rows), gradients[0] + line * n);
      device_.NormalizeGradient(count, n, &unit_[line * n], &norms_[line], gradients[0] + line * n);
    }
  }

 private:
  const Device& device_;
  const Window window_;
  const DeviceArray unit_;
  const DeviceArray norms_;
};

class MaxPoolLayer final : public Layer {
 public:
  MaxPoolLayer(const Device& device, const Window& window) : device_(device), window_(window) {}

  Needs needs() const override { return {.input = true}; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    device_.MaxPool(window_, rows.count, x[0], y);
  }

  void InputGradient(Rows rows, const float* x, const float* /*y*/, const float* dy,
                     float* dx) const override {
    device_.MaxPoolGradient(window_, rows.count, x, dy, dx);
  }

 private:
  const Device& device_;
  const Window window_;
};

class TopKLayer final : public Layer {
 public:
  TopKLayer(const Device& device, const Node& node, int k)
      : device_(device), lines_(node.size() / node.shape.back()), n_(node.shape.back()), k_(k) {}

  Needs needs() const override { return {.input = true, .elementwise = true}; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    InputGradient(rows, x[0], nullptr, x[0], y);
  }

  void InputGradient(Rows rows, const float* x, const float* /*y*/, const float* dy,
                     float* dx) const override {
    device_.KeepTopK(rows.count * lines_, n_, k_, x, dy, dx);
  }

 private:
  const Device& device_;
  const int64_t lines_;  // In a row.
  const int64_t n_;
  const int k_;
};

// Both passes compute the mask from its address, so nothing is kept.
class DropoutLayer final : public Layer {
 public:
  DropoutLayer(const Device& device, const Graph& graph, int node)
      : device_(device),
        seed_(graph.job.seed()),
        node_(node),
        size_(graph.nodes[node].size()),
        rate_(graph.job.layers(node - 1).dropout().rate()) {}

  Needs needs() const override { return {.elementwise = true}; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    InputGradient(rows, nullptr, nullptr, x[0], y);
  }

  void InputGradient(Rows rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    if (rows.step == 0) return SumArrays(device_, {&dy, 1}, rows.count * size_, dx);
    device_.Dropout(DropoutAddress(seed_, node_, rows.step), rows.first * size_,
                    static_cast<float>(rate_), static_cast<float>(1 / (1 - rate_)),
                    rows.count * size_, dy, dx);
  }

 private:
  const Device& device_;
  const uint64_t seed_;
  const int node_;
  const int64_t size_;
  const double rate_;
};

class AvgPoolLayer final : public Layer {
 public:
  AvgPoolLayer(const Device& device, const Window& window) : device_(device), window_(window) {}

  Needs needs() const override { return {}; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    device_.AvgPool(window_, rows.count, x[0], y);
  }

  void InputGradient(Rows rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    device_.AvgPoolGradient(window_, rows.count, dy, dx);
  }

 private:
  const Device& device_;
  const Window window_;
};

class ActivationLayer final : public Layer {
 public:
  ActivationLayer(const Device& device, int64_t size, Activation function)
      : device_(device), size_(size), function_(function) {}

  Needs needs() const override {
    const bool output = GradientReadsOutput(function_.function);
    return {.input = !output, .output = output, .elementwise = true};
  }
  std::optional<Activation> activation() const override { return function_; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    device_.Apply(function_, rows.count * size_, x[0], y);
  }

  void InputGradient(Rows rows, const float* x, const float* y, const float* dy,
                     float* dx) const override {
    device_.ApplyGradient(function_, rows.count * size_,
                          GradientReadsOutput(function_.function) ? y : x, dy, dx);
  }

 private:
  const Device& device_;
  const int64_t size_;
  const Activation function_;
};

// The tree over its inputs. With one input it changes only the shape, which makes it `flatten`.
class SumLayer final : public Layer {
 public:
  SumLayer(const Device& device, int64_t size) : device_(device), size_(size) {}

  Needs needs() const override { return {.elementwise = true}; }

  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    SumArrays(device_, x, rows.count * size_, y);
  }

  void InputGradient(Rows rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    SumArrays(device_, {&dy, 1}, rows.count * size_, dx);
  }

 private:
  const Device& device_;
  const int64_t size_;
};

absl::StatusOr<std::unique_ptr<Layer>> MakeLinear(const Graph& graph, const Node& node,
                                                  const Device& device) {
  const bool input_gradient = graph.nodes[node.inputs[0]].trained;
  ASSIGN_OR_RETURN(auto linear, device.PrepareLinear(node.window, input_gradient));
  if (!graph.parameters[node.parameters[0]].normalized)
    return std::make_unique<LinearLayer>(std::move(linear));
  ASSIGN_OR_RETURN(const DeviceArray unit, device.Allocate(node.window.weight_size()));
  ASSIGN_OR_RETURN(const DeviceArray norms, device.Allocate(node.window.in_channels));
  return std::make_unique<NormalizedLayer>(std::move(linear), device, node.window, unit, norms);
}

absl::StatusOr<std::unique_ptr<Layer>> MakeLayer(const Graph& graph, int index,
                                                 const Device& device) {
  const Node& node = graph.nodes[index];
  const v1::Layer& layer = graph.job.layers(index - 1);
  const auto activation = [&](Function function, double setting = 0) {
    return std::make_unique<ActivationLayer>(device, node.size(),
                                             Activation(function, static_cast<float>(setting)));
  };
  switch (node.kind) {
    case v1::Layer::kDense:
    case v1::Layer::kConv2D:
      return MakeLinear(graph, node, device);
    case v1::Layer::kAvgPool:
      return std::make_unique<AvgPoolLayer>(device, node.window);
    case v1::Layer::kMaxPool:
      return std::make_unique<MaxPoolLayer>(device, node.window);
    case v1::Layer::kRelu:
      return activation(layer.relu().has_threshold() ? Function::kThreshold : Function::kRelu,
                        layer.relu().threshold());
    case v1::Layer::kLeakyRelu:
      return activation(Function::kLeakyRelu, layer.leaky_relu().slope());
    case v1::Layer::kSigmoid:
      return activation(Function::kSigmoid);
    case v1::Layer::kSoftplus:
      return activation(Function::kSoftplus);
    case v1::Layer::kTanh:
      return activation(Function::kTanh);
    case v1::Layer::kTopK:
      return std::make_unique<TopKLayer>(device, node, layer.top_k().k());
    case v1::Layer::kDropout:
      return std::make_unique<DropoutLayer>(device, graph, index);
    case v1::Layer::kFlatten:
    case v1::Layer::kAdd:
    case v1::Layer::KIND_NOT_SET:
      break;
  }
  return std::make_unique<SumLayer>(device, node.size());
}

}  // namespace

void SumArrays(const Device& device, std::span<const float* const> arrays, int64_t n, float* sum) {
  if (arrays.size() == 1 && arrays[0] == sum) return;
  thread_local std::vector<Addend> addends;
  addends.clear();
  for (const float* array : arrays) {
    addends.push_back({array, MergesAfter(std::ssize(addends), std::ssize(arrays))});
  }
  device.Fold(addends, {0, n}, sum);
}

absl::StatusOr<Layers> MakeLayers(const Graph& graph, const Device& device) {
  Layers layers(1);
  for (int node = 1; node < std::ssize(graph.nodes); ++node) {
    ASSIGN_OR_RETURN(layers.emplace_back(), MakeLayer(graph, node, device));
  }
  return layers;
}

}  // namespace samesum
