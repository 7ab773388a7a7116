#include "eager/products.h"

#include <utility>

#include "kernels/simd/tile.h"
#include "ops/grouped_conv/kernels.h"
#include "ops/matmul/kernels.h"

namespace samesum::eager {
namespace {

View InputsOf(const Layer& layer, float* data) {
  const Window& window = layer.linear.window;
  return View::Dense(data, Element::kFloat32, layer.rows, window.h.in * window.w.in,
                     window.in_channels);
}

View OutputsOf(const Layer& layer, float* data) {
  const Window& window = layer.linear.window;
  return View::Dense(data, Element::kFloat32, layer.rows, window.out_pixels(), window.out_channels);
}

void InSharesOf(Executor& executor, const Layer& layer, absl::FunctionRef<void(Share)> work) {
  const Window& window = layer.linear.window;
  executor.InShares(layer.rows * window.out_pixels() * window.weight_size() / layer.groups / 16,
                    work);
}

// One of a layer's three products. Only those that have parameters need the weights to be set.
absl::Status RunProduct(Executor& executor, const Layer& layer,
                        void (ops::ProductState::*product)(const ops::Call&) const,
                        ops::Call call) {
  LinearLayer linear = layer.linear;
  linear.input_gradient = !call.input_gradients.empty();
  ASSIGN_OR_RETURN(ops::ProductState* const state, executor.ProductsOf(linear, layer.precision));
  if (!call.parameters.empty()) {
    executor.InShares(linear.window.weight_size() / 4,
                      [&](Share share) { state->SetParameters(call.parameters, share); });
  }
  call.device = &executor.device();
  call.grain = layer.rows;
  InSharesOf(executor, layer, [&](Share share) {
    ops::Call mine = call;
    mine.share = share;
    (state->*product)(mine);
  });
  return absl::OkStatus();
}

// Whether a matrix's lines along `inner` lie one after the other.
bool LiesAlong(const Tensor& matrices, int inner) {
  const int outer = 3 - inner;
  return (matrices.shape[inner] == 1 || matrices.strides[inner] == 1) &&
         (matrices.shape[outer] == 1 || matrices.strides[outer] == matrices.shape[inner]);
}

// A GPU's tiles take one product at a time, as one of a dense layer's. Says whether they could.
absl::StatusOr<bool> MultiplyAsLayers(Executor& executor, const Tensor& a, const Tensor& b,
                                      const float* bias, float* c) {
  const int64_t rows = a.shape[1];
  const int64_t terms = a.shape[2];
  const int64_t columns = b.shape[2];
  constexpr int64_t kWorthALaunch = 1 << 24;
  const bool forward = LiesAlong(a, 2) && (LiesAlong(b, 2) || LiesAlong(b, 1));
  if ((a.shape[0] > 1 && rows * terms * columns < kWorthALaunch) ||
      (!forward && !(LiesAlong(a, 1) && LiesAlong(b, 2) && bias == nullptr))) {
    return false;
  }
  const Layer layer{
      .linear = {{{}, {}, forward ? terms : rows, columns}, forward && !LiesAlong(b, 2)},
      .rows = forward ? rows : terms};
  for (int64_t i = 0; i < a.shape[0]; ++i, c += rows * columns) {
    float* const left = a.floats() + i * a.strides[0];
    float* const right = b.floats() + i * b.strides[0];
    RETURN_IF_ERROR(forward ? LayerOutput(executor, layer, left, right, const_cast<float*>(bias), c)
                            : LayerWeightGradient(executor, layer, left, right, c));
  }
  return true;
}

}  // namespace

absl::Status MultiplyMatrices(Executor& executor, const Tensor& a, const Tensor& b,
                              const float* bias, float* c) {
  if (executor.device().target() == Target::kCuda) {
    ASSIGN_OR_RETURN(const bool done, MultiplyAsLayers(executor, a, b, bias, c));
    if (done) return absl::OkStatus();
  }
  const auto factors = [](const Tensor& x) {
    return ops::MatrixProducts::Factors{x.floats(), x.strides[0], x.strides[1], x.strides[2]};
  };
  executor.InShares(
      a.shape[0] * a.shape[1] * a.shape[2] * CeilDiv(b.shape[2], 16), [&](Share share) {
        ops::Launch(
            executor.device(),
            ops::MatrixProducts{share, a.shape[0], a.shape[1], b.shape[2], a.shape[2], factors(a),
                                factors(b), bias, c, executor.device().tiles()});
      });
  return absl::OkStatus();
}

void Transpose(Executor& executor, int64_t count, int64_t rows, int64_t columns, const float* from,
               float* to) {
  constexpr int64_t kSide = 64;
  const simd::TileKernels* const tiles = executor.device().tiles();
  const int64_t down = CeilDiv(rows, kSide);
  const int64_t across = CeilDiv(columns, kSide);
  executor.InShares(count * rows * columns / 8, [&](Share share) {
    const Range mine = share.Of(count * down * across);
    for (int64_t square = mine.begin; square < mine.end; ++square) {
      const int64_t matrix = square / (down * across) * rows * columns;
      const Range lines = Range{0, kSide}.Shifted(square % down * kSide).Within({0, rows});
      const Range part =
          Range{0, kSide}.Shifted(square / down % across * kSide).Within({0, columns});
      const float* const source = from + matrix + lines.begin * columns + part.begin;
      float* const target = to + matrix + part.begin * rows + lines.begin;
      if (tiles != nullptr) tiles->split(part.size(), lines.size(), source, columns, target, rows);
      for (int64_t i = 0; tiles == nullptr && i < lines.size() * part.size(); ++i)
        target[i % part.size() * rows + i / part.size()] =
            source[i / part.size() * columns + i % part.size()];
    }
  });
}

absl::Status LayerOutput(Executor& executor, const Layer& layer, float* x, float* weights,
                         float* bias, float* y) {
  if (layer.groups == 1) {
    const View input = InputsOf(layer, x);
    float* const parameters[] = {weights, bias};
    return RunProduct(
        executor, layer, &ops::ProductState::Forward,
        {.inputs = {&input, 1}, .parameters = parameters, .output = OutputsOf(layer, y)});
  }
  InSharesOf(executor, layer, [&](Share share) {
    ops::Launch(executor.device(), ops::GroupedOutputs{{layer.linear.window, layer.groups},
                                                       share.Of(OutputsOf(layer, y).lines()),
                                                       x,
                                                       weights,
                                                       bias,
                                                       y});
  });
  return absl::OkStatus();
}

absl::Status LayerInputGradient(Executor& executor, const Layer& layer, float* dy, float* weights,
                                float* dx) {
  const View result = InputsOf(layer, dx);
  if (layer.groups == 1) {
    return RunProduct(executor, layer, &ops::ProductState::InputGradients,
                      {.parameters = {&weights, 1},
                       .output = OutputsOf(layer, nullptr),
                       .output_gradient = OutputsOf(layer, dy),
                       .input_gradients = {&result, 1}});
  }
  InSharesOf(executor, layer, [&](Share share) {
    ops::Launch(
        executor.device(),
        ops::GroupedInputGradients{
            {layer.linear.window, layer.groups}, share.Of(result.lines()), dy, weights, dx});
  });
  return absl::OkStatus();
}

absl::Status LayerWeightGradient(Executor& executor, const Layer& layer, float* x, float* dy,
                                 float* dw) {
  if (layer.groups == 1) {
    const View input = InputsOf(layer, x);
    return RunProduct(executor, layer, &ops::ProductState::ParameterGradients,
                      {.inputs = {&input, 1},
                       .output = OutputsOf(layer, nullptr),
                       .output_gradient = OutputsOf(layer, dy),
                       .parameter_gradients = {&dw, 1}});
  }
  const ops::GroupedWindow window{layer.linear.window, layer.groups};
  InSharesOf(executor, layer, [&](Share share) {
    ops::Launch(executor.device(),
                ops::GroupedWeightGradients{window, share.Of(window.taps() * window.group_inputs()),
                                            layer.rows, layer.rows, x, dy, dw});
  });
  return absl::OkStatus();
}

}  // namespace samesum::eager
