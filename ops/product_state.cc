#include "ops/product_state.h"

#include <functional>
#include <utility>

#include "kernels/block16/choice.h"
#include "ops/dense/kernels.h"

namespace samesum::ops {
namespace {

// How some rows of a call's output come about, and where they go.
struct Destination {
  Epilogue epilogue;
  View result;
};

Destination OutputOf(const Call& call, Range rows) {
  const Epilogue epilogue{BiasIn(call.parameters), call.following.activation};
  const View sums = call.output.Rows(rows);
  if (!epilogue.activation) return {epilogue, sums};
  Destination to{epilogue, call.following.array.Rows(rows)};
  if (to.result.data != sums.data) to.epilogue.before = sums.floats();
  return to;
}

Destination InputGradientOf(const Call& call, Range rows) {
  const auto& [activation, saved] = call.preceding;
  return {{.activation = activation, .saved = activation ? saved.Rows(rows).floats() : nullptr},
          call.input_gradients[0].Rows(rows)};
}

// Shares of the outputs and of the inputs' gradients are rows.
//
// Weights that lie as [out, in] are those of the layer that goes the other way. So its input
// gradient is this one's output, and its output this one's input gradient.
class Float32State final : public ProductState {
 public:
  // `linear` was prepared for the weights as they lie.
  Float32State(const Device& device, const LinearLayer& layer, std::unique_ptr<Linear> linear)
      : device_(device), layer_(layer), linear_(std::move(linear)) {}

  void SetParameters(std::span<float* const> parameters, Share share) override {
    linear_->SetWeights(parameters[0], share);
  }

  std::unique_ptr<KeptRows> NewKeptRows() const override {
    return linear_->NewKeptRows(device_, layer_.window);
  }

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    if (mine.empty()) return;
    const float* const x = call.inputs[0].Rows(mine).floats();
    const auto [epilogue, y] = OutputOf(call, mine);
    layer_.transposed ? linear_->InputGradientWith(x, epilogue, y)
                      : linear_->ForwardWith(x, epilogue, y);
  }

  void ParameterGradients(const Call& call) const override {
    float* const dw = call.parameter_gradients[0];
    float* const db = BiasIn(call.parameter_gradients);
    const View& dy = call.output_gradient;
    if (dw != nullptr && !layer_.transposed) {
      return linear_->ParameterGradients(call.rows(), call.grain, call.inputs[0].floats(),
                                         dy.floats(), call.share, dw, db);
    }
    if (dw != nullptr) {
      linear_->ParameterGradients(call.rows(), call.grain, dy.floats(), call.inputs[0].floats(),
                                  call.share, dw, nullptr);
    }
    if (db != nullptr) {
      Launch(device_, BiasGradient{dy.lines(), call.grain * dy.positions, dy.channels,
                                   call.MyValues(dy.channels), dy.floats(), db});
    }
  }

  void InputGradients(const Call& call) const override {
    const Range mine = call.MyRows();
    if (mine.empty()) return;
    const float* const dy = call.output_gradient.Rows(mine).floats();
    const auto [epilogue, dx] = InputGradientOf(call, mine);
    if (layer_.transposed) return linear_->ForwardWith(dy, epilogue, dx);
    if (epilogue.activation || !call.only_at_nonzeros)
      return linear_->InputGradientWith(dy, epilogue, dx);
    linear_->InputGradientAtNonzeros(mine.size(), call.inputs[0].Rows(mine).floats(), dy,
                                     dx.floats());
  }

 private:
  const Device& device_;
  const LinearLayer layer_;
  const std::unique_ptr<Linear> linear_;
};

class Block16State final : public ProductState {
 public:
  Block16State(const Device& device, const Window& window,
               std::unique_ptr<block16::Products> products)
      : device_(device), window_(window), products_(std::move(products)) {}

  void SetParameters(std::span<float* const> parameters, Share share) override {
    products_->SetWeights(parameters[0], share);
  }

  std::unique_ptr<KeptRows> NewKeptRows() const override {
    return std::make_unique<KeptRows>(
        device_, window_, std::bind_front(&block16::Products::ParameterGradients, products_.get()));
  }

  void Forward(const Call& call) const override {
    const auto [epilogue, y] = OutputOf(call, {0, call.rows()});
    products_->ForwardWith(call.inputs[0].floats(), epilogue, y, call.share);
  }

  void ParameterGradients(const Call& call) const override {
    products_->ParameterGradients(call.rows(), call.grain, call.inputs[0].floats(),
                                  call.output_gradient.floats(), call.share,
                                  call.parameter_gradients[0], BiasIn(call.parameter_gradients));
  }

  void InputGradients(const Call& call) const override {
    const auto [epilogue, dx] = InputGradientOf(call, {0, call.rows()});
    products_->InputGradientWith(call.output_gradient.floats(), epilogue, dx, call.share);
  }

 private:
  const Device& device_;
  const Window window_;
  const std::unique_ptr<block16::Products> products_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ProductState>> PrepareProducts(const Device& device,
                                                              const LinearLayer& layer,
                                                              Precision precision) {
  if (precision == Precision::kBlock16) {
    ASSIGN_OR_RETURN(const block16::Route route, block16::RouteOf(device));
    ASSIGN_OR_RETURN(auto products, route.prepare(layer));
    return std::make_unique<Block16State>(device, layer.window, std::move(products));
  }
  Window stored = layer.window;
  if (layer.transposed) std::swap(stored.in_channels, stored.out_channels);
  ASSIGN_OR_RETURN(auto linear,
                   device.PrepareLinear(stored, layer.input_gradient || layer.transposed));
  return std::make_unique<Float32State>(device, layer, std::move(linear));
}

}  // namespace samesum::ops
