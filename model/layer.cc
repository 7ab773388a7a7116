#include "model/layer.h"

namespace samesum {
namespace {

class LinearLayer final : public Layer {
 public:
  explicit LinearLayer(std::unique_ptr<Linear> linear) : linear_(std::move(linear)) {}

  Needs needs() const override { return {.input = true}; }

  void SetParameters(std::span<float* const> parameters, Share share) override {
    linear_->SetWeights(parameters[0], share);
    if (share.index == 0) bias_ = BiasIn(parameters);
  }

  void Forward(int64_t rows, std::span<const float* const> x, float* y) const override {
    linear_->Forward(rows, x[0], bias_, y);
  }

  void InputGradient(int64_t rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    linear_->InputGradient(rows, dy, dx);
  }

  void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy, Share share,
                          std::span<float* const> gradients) const override {
    linear_->ParameterGradients(rows, grain, x, dy, share, gradients[0], BiasIn(gradients));
  }

 private:
  static float* BiasIn(std::span<float* const> arrays) {
    return arrays.size() > 1 ? arrays[1] : nullptr;
  }

  const std::unique_ptr<Linear> linear_;
  const float* bias_ = nullptr;
};

class AvgPoolLayer final : public Layer {
 public:
  AvgPoolLayer(const Device& device, const Window& window) : device_(device), window_(window) {}

  Needs needs() const override { return {}; }

  void Forward(int64_t rows, std::span<const float* const> x, float* y) const override {
    device_.AvgPool(window_, rows, x[0], y);
  }

  void InputGradient(int64_t rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    device_.AvgPoolGradient(window_, rows, dy, dx);
  }

 private:
  const Device& device_;
  const Window window_;
};

class ActivationLayer final : public Layer {
 public:
  ActivationLayer(const Device& device, int64_t size, Function function)
      : device_(device), size_(size), function_(function) {}

  Needs needs() const override {
    const bool output = GradientReadsOutput(function_);
    return {.input = !output, .output = output, .elementwise = true};
  }

  void Forward(int64_t rows, std::span<const float* const> x, float* y) const override {
    device_.Apply(function_, rows * size_, x[0], y);
  }

  void InputGradient(int64_t rows, const float* x, const float* y, const float* dy,
                     float* dx) const override {
    device_.ApplyGradient(function_, rows * size_, GradientReadsOutput(function_) ? y : x, dy, dx);
  }

 private:
  const Device& device_;
  const int64_t size_;
  const Function function_;
};

// The tree over its inputs. With one input it changes only the shape, which makes it `flatten`.
class SumLayer final : public Layer {
 public:
  SumLayer(const Device& device, int64_t size) : device_(device), size_(size) {}

  Needs needs() const override { return {.elementwise = true}; }

  void Forward(int64_t rows, std::span<const float* const> x, float* y) const override {
    SumArrays(device_, x, rows * size_, y);
  }

  void InputGradient(int64_t rows, const float* /*x*/, const float* /*y*/, const float* dy,
                     float* dx) const override {
    SumArrays(device_, {&dy, 1}, rows * size_, dx);
  }

 private:
  const Device& device_;
  const int64_t size_;
};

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

absl::StatusOr<std::unique_ptr<Layer>> Layer::Make(const Graph& graph, const Node& node,
                                                   const Device& device) {
  switch (node.kind) {
    case v1::Layer::kDense:
    case v1::Layer::kConv2D: {
      const bool input_gradient = graph.nodes[node.inputs[0]].trained;
      ASSIGN_OR_RETURN(auto linear, device.PrepareLinear(node.window, input_gradient));
      return std::make_unique<LinearLayer>(std::move(linear));
    }
    case v1::Layer::kAvgPool:
      return std::make_unique<AvgPoolLayer>(device, node.window);
    case v1::Layer::kRelu:
      return std::make_unique<ActivationLayer>(device, node.size(), Function::kRelu);
    case v1::Layer::kSigmoid:
      return std::make_unique<ActivationLayer>(device, node.size(), Function::kSigmoid);
    case v1::Layer::kSoftplus:
      return std::make_unique<ActivationLayer>(device, node.size(), Function::kSoftplus);
    case v1::Layer::kFlatten:
    case v1::Layer::kAdd:
      return std::make_unique<SumLayer>(device, node.size());
    case v1::Layer::KIND_NOT_SET:
      break;
  }
  return nullptr;
}

}  // namespace samesum
