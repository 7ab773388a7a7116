#include "kernels/product_trials.h"

#include <memory>
#include <utility>

namespace samesum {
namespace {

// All factors are parts of one array.
class ProductTrial {
 public:
  ProductTrial(Trial& t, int64_t values) : t_(t), values_(t.In(values + 32)) {}

  void Forward(const Window& window, int64_t rows) {
    if (const auto linear = Prepare(window))
      linear->Forward(rows, values_, values_ + 32, t_.Out(rows * window.out_size()));
  }

  void InputGradient(const Window& window, int64_t rows) {
    if (const auto linear = Prepare(window))
      linear->InputGradient(rows, values_, t_.Out(rows * window.in_size()));
  }

  // Each row is a grain.
  void ParameterGradients(const Window& window, int64_t rows) {
    float* const dw = t_.Out(window.weight_size());
    if (const auto linear = Prepare(window))
      linear->ParameterGradients(rows, 1, values_, values_ + 32, {}, dw,
                                 t_.Out(window.out_channels));
  }

 private:
  std::unique_ptr<Linear> Prepare(const Window& window) {
    absl::StatusOr<std::unique_ptr<Linear>> linear = t_.device.PrepareLinear(window, true);
    t_.Note(linear.status());
    if (!linear.ok()) return nullptr;
    (*linear)->ActAsIfLarge();
    (*linear)->SetWeights(values_ + 16, {});
    return *std::move(linear);
  }

  Trial& t_;
  const float* const values_;
};

// 3 by 3 taps with padding, on square images.
Window SquareWindow(int64_t side, int64_t ins, int64_t outs, int64_t stride = 1) {
  const Axis axis{side, CeilDiv(side, stride), 3, stride, 1};
  return {axis, axis, ins, outs};
}

}  // namespace

// Each sum has so many chains that some wait in memory.
void TryEveryTile(Trial& t) {
  ProductTrial trial(t, 9 * 60 * 100);
  for (const Window& window : {SquareWindow(10, 60, 100), SquareWindow(10, 59, 52),
                               SquareWindow(10, 116, 8), SquareWindow(5, 115, 3)}) {
    trial.Forward(window, 1);
  }
  trial.Forward({{}, {}, 517, 100}, 100);
  for (const int64_t outs : {516, 517}) trial.InputGradient({{}, {}, 100, outs}, 100);
  for (const Window& window :
       {SquareWindow(10, 100, 60), SquareWindow(10, 52, 60), SquareWindow(10, 52, 59),
        SquareWindow(10, 28, 60), SquareWindow(10, 8, 116), SquareWindow(5, 3, 115),
        SquareWindow(10, 52, 60, /*stride=*/2), SquareWindow(5, 3, 115, /*stride=*/2)}) {
    trial.InputGradient(window, 1);
  }
  for (const Window& window :
       {SquareWindow(5, 12, 100), SquareWindow(5, 11, 52), SquareWindow(5, 3, 2)})
    trial.ParameterGradients(window, 5);
  for (const int64_t ins : {100, 101}) trial.ParameterGradients({{63, 63}, {}, ins, 100}, 3);
}

void TryFewChannels(Trial& t) {
  ProductTrial trial(t, 3 * 9 * 9 * 12);
  for (const auto& [ins, outs] : {std::pair{1, 12}, {2, 1}, {3, 3}, {3, 4}, {4, 2}}) {
    const Window window = SquareWindow(9, ins, outs);
    trial.Forward(window, 1);
    if (outs == 3) trial.InputGradient(window, 1);
    if (outs != 2) trial.ParameterGradients(window, 3);
  }
}

// After a tile, after sums in pieces, and after a direct convolution.
void TryEpilogues(Trial& t) {
  const float* const hard = t.Hard(kLong);
  const float* const values = t.In(2 * 1300 * 11);
  for (const Window& window :
       {Window{{}, {}, 11, 11}, Window{{}, {}, 2600, 11}, SquareWindow(3, 2, 2)}) {
    const absl::StatusOr<std::unique_ptr<Linear>> linear = t.device.PrepareLinear(window, true);
    if (!linear.ok()) return t.Note(linear.status());
    (*linear)->SetWeights(values, {});
    const int64_t n = 2 * window.out_size();
    const auto result = [&] {
      return View::Dense(t.Out(n), Element::kFloat32, 2, window.out_pixels(), window.out_channels);
    };
    for (const Activation activation :
         {Activation::Of(Relu()), Activation::Of(Gelu()), Activation::Of(TanhGelu())}) {
      const View y = result();
      (*linear)->ForwardWith(values, {hard, activation, nullptr, t.Out(n)}, y);
      if (window.in_channels == window.out_channels)
        (*linear)->InputGradientWith(values, {nullptr, activation, hard}, result());
    }
  }
}

}  // namespace samesum
