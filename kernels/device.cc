// The fused kernels, as a device has them that fuses nothing.

#include "kernels/device.h"

namespace samesum {

void Device::ReluAvgPool(const Window& window, int64_t rows, float* x, float* y) const {
  Apply(Function::kRelu, rows * window.in_size(), x, x);
  AvgPool(window, rows, x, y);
}

float* Device::ReluAvgPoolGradient(const Window& window, int64_t rows, float* x, const float* dy,
                                   float* dx) const {
  AvgPoolGradient(window, rows, dy, dx);
  ApplyGradient(Function::kRelu, rows * window.in_size(), x, dx, dx);
  return dx;
}

void Device::ActivatedLoss(Activation function, LossKind kind, int64_t rows, int64_t n,
                           const float* x, float* y, const float* targets, float* losses,
                           float* dx) const {
  Apply(function, rows * n, x, y);
  Loss(kind, rows, n, y, targets, losses, dx);
  ApplyGradient(function, rows * n, GradientReadsOutput(function.function) ? y : x, dx, dx);
}

}  // namespace samesum
