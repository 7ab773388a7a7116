#include "kernels/reference/device.h"

#include <algorithm>
#include <cmath>

#include "kernels/formulas.h"
#include "kernels/host_device.h"
#include "kernels/reference/linear.h"
#include "kernels/reference/pool.h"
#include "kernels/reference/selection.h"
#include "kernels/reference/sums.h"

namespace samesum::reference {
namespace {

float SoftmaxCrossEntropy(int64_t n, const float* x, int64_t label, float* dx) {
  float largest = x[0];
  for (int64_t i = 1; i < n; ++i) {
    if (formula::RanksAbove(x[i], largest)) largest = x[i];
  }
  const float s = Tree(n, [&](int64_t i) { return Exp(x[i] - largest); });
  for (int64_t i = 0; i < n; ++i) dx[i] = formula::SoftmaxSlope(x[i] - largest, s, i == label);
  return formula::SoftmaxLoss(x[label] - largest, s);
}

float TermwiseLoss(LossKind kind, int64_t n, const float* x, const float* t, float* dx) {
  const float divisor = formula::LossDivisor(kind, n);
  for (int64_t i = 0; i < n; ++i) dx[i] = formula::LossSlope(kind, x[i], t[i], divisor);
  return Tree(n, [&](int64_t i) { return formula::LossTerm(kind, x[i], t[i]); }) / divisor;
}

class PlainDevice final : public HostDevice {
 public:
  std::string name() const override { return "reference"; }

  void Tree(int64_t n, const float* x, float* sum) const override {
    *sum = reference::Tree(n, [&](int64_t i) { return x[i]; });
  }

  void Fold(std::span<const Addend> addends, Range elements, float* sum) const override {
    float stack[kMaxTreeDepth] = {};
    for (int64_t i = elements.begin; i < elements.end; ++i) {
      int depth = 0;
      for (const Addend& addend : addends) {
        float top = addend.values[i];
        for (int merge = 0; merge < addend.merges; ++merge) top = stack[--depth] + top;
        stack[depth++] = top;
      }
      sum[i] = stack[0];
    }
  }

  absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                        bool /*input_gradient*/) const override {
    return std::make_unique<PlainLinear>(window);
  }

  void AvgPool(const Window& window, int64_t rows, const float* x, float* y) const override {
    reference::AvgPool(window, rows, x, y);
  }

  void AvgPoolGradient(const Window& window, int64_t rows, const float* dy,
                       float* dx) const override {
    reference::AvgPoolGradient(window, rows, dy, dx);
  }

  void MaxPool(const Window& window, int64_t rows, const float* x, float* y) const override {
    reference::MaxPool(window, rows, x, y);
  }

  void MaxPoolGradient(const Window& window, int64_t rows, const float* x, const float* dy,
                       float* dx) const override {
    reference::MaxPoolGradient(window, rows, x, dy, dx);
  }

  void KeepTopK(int64_t lines, int64_t n, int64_t k, const float* x, const float* values,
                float* y) const override {
    reference::KeepTopK(lines, n, k, x, values, y);
  }

  void Apply(Activation function, int64_t n, const float* x, float* y) const override {
    for (int64_t i = 0; i < n; ++i) y[i] = formula::Evaluate(function, x[i]);
  }

  void ApplyGradient(Activation activation, int64_t n, const float* saved, const float* dy,
                     float* dx) const override {
    for (int64_t i = 0; i < n; ++i) dx[i] = formula::Gradient(activation, saved[i], dy[i]);
  }

  void Loss(LossKind kind, int64_t rows, int64_t n, const float* x, const float* targets,
            float* losses, float* dx) const override {
    for (int64_t row = 0; row < rows; ++row, x += n, dx += n) {
      losses[row] = kind == LossKind::kSoftmaxCrossEntropy
                        ? SoftmaxCrossEntropy(n, x, static_cast<int64_t>(targets[row]), dx)
                        : TermwiseLoss(kind, n, x, targets + row * n, dx);
    }
  }

  void Divide(int64_t n, float divisor, float* x) const override {
    for (int64_t i = 0; i < n; ++i) x[i] /= divisor;
  }

  void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
           BeforeAfter v) const override {
    for (int64_t i = 0; i < n; ++i) {
      w.after[i] = w.before[i];
      v.after[i] = v.before[i];
      formula::Sgd(rule, gradient[i], w.after[i], v.after[i]);
    }
  }

  void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w, BeforeAfter m,
            BeforeAfter v) const override {
    for (int64_t i = 0; i < n; ++i) {
      for (const BeforeAfter& slot : {w, m, v}) slot.after[i] = slot.before[i];
      formula::Adam(rule, gradient[i], w.after[i], m.after[i], v.after[i]);
    }
  }

  void Check(int64_t n, float* x, NonFinite& host_counts) const override {
    host_counts += {std::count_if(x, x + n, [](float v) { return std::isnan(v); }),
                    std::count_if(x, x + n, [](float v) { return std::isinf(v); })};
    std::replace_if(
        x, x + n, [](float v) { return std::isnan(v); }, kCanonicalNan);
  }

  void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                    PhiloxBlock* blocks) const override {
    for (int64_t i = 0; i < n; ++i) blocks[i] = address.At(first + i);
  }
};

}  // namespace

const Device& TheDevice() {
  static const PlainDevice device;
  return device;
}

}  // namespace samesum::reference
