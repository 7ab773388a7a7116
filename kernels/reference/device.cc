#include "kernels/reference/device.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementary.h"
#include "kernels/host_device.h"
#include "kernels/reference/linear.h"
#include "kernels/reference/pool.h"
#include "kernels/reference/selection.h"
#include "kernels/reference/sums.h"

namespace samesum::reference {
namespace {

float Relu(float x) { return x <= 0 ? 0 : x; }

float Sigmoid(float x) {
  const float e = Exp(-std::abs(x));
  return (x >= 0 ? 1 : e) / (1 + e);
}

float Softplus(float x) { return Relu(x) + Log1p(Exp(-std::abs(x))); }

float Flush(float x) { return std::abs(x) < 0x1p-126F ? 0 : x; }

float Evaluate(Activation activation, float x) {
  switch (activation.function) {
    case Function::kTanh:
      return Tanh(x);
    case Function::kLeakyRelu:
      return x <= 0 ? x * activation.setting : x;
    case Function::kThreshold:
      return x < activation.setting ? 0 : x;
    case Function::kExp:
      return Exp(x);
    case Function::kLog:
      return Log(x);
    case Function::kLog1p:
      return Log1p(x);
    case Function::kRelu:
      return Relu(x);
    case Function::kSigmoid:
      return Sigmoid(x);
    case Function::kSoftplus:
      break;
  }
  return Softplus(x);
}

float SoftmaxCrossEntropy(int64_t n, const float* x, int64_t label, float* dx) {
  float largest = x[0];
  for (int64_t i = 1; i < n; ++i) {
    if (x[i] > largest || std::isnan(x[i])) largest = x[i];
  }
  const auto e = [&](int64_t i) { return Exp(x[i] - largest); };
  const float s = Tree(n, e);
  for (int64_t i = 0; i < n; ++i) dx[i] = e(i) / s;
  dx[label] -= 1;
  return Log(s) - (x[label] - largest);
}

float SigmoidCrossEntropy(int64_t n, const float* x, const float* t, float* dx) {
  const auto count = static_cast<float>(n);
  const auto weighted = [](float weight, float value) { return weight == 0 ? 0 : weight * value; };
  const auto term = [&](int64_t i) {
    return weighted(1 - t[i], Softplus(x[i])) + weighted(t[i], Softplus(-x[i]));
  };
  for (int64_t i = 0; i < n; ++i) dx[i] = (Sigmoid(x[i]) - t[i]) / count;
  return Tree(n, term) / count;
}

float SquaredError(int64_t n, const float* x, const float* t, float divisor, float* dx) {
  for (int64_t i = 0; i < n; ++i) dx[i] = ((x[i] - t[i]) + (x[i] - t[i])) / divisor;
  return Tree(n, [&](int64_t i) { return (x[i] - t[i]) * (x[i] - t[i]); }) / divisor;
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
    for (int64_t i = 0; i < n; ++i) y[i] = Evaluate(function, x[i]);
  }

  void ApplyGradient(Activation activation, int64_t n, const float* saved, const float* dy,
                     float* dx) const override {
    const auto [function, setting] = activation;
    for (int64_t i = 0; i < n; ++i) {
      if (function == Function::kRelu) {
        dx[i] = saved[i] <= 0 ? 0 : dy[i];
      } else if (function == Function::kLeakyRelu) {
        dx[i] = saved[i] <= 0 ? dy[i] * setting : dy[i];
      } else if (function == Function::kThreshold) {
        dx[i] = saved[i] < setting ? 0 : dy[i];
      } else if (function == Function::kTanh) {
        dx[i] = dy[i] * std::fma(-saved[i], saved[i], 1.0F);
      } else if (function == Function::kSigmoid) {
        dx[i] = dy[i] * (saved[i] * (1 - saved[i]));
      } else {
        SAMESUM_CHECK(function == Function::kSoftplus);
        dx[i] = dy[i] * Sigmoid(saved[i]);
      }
    }
  }

  void Loss(LossKind kind, int64_t rows, int64_t n, const float* x, const float* targets,
            float* losses, float* dx) const override {
    for (int64_t row = 0; row < rows; ++row, x += n, dx += n) {
      if (kind == LossKind::kSoftmaxCrossEntropy) {
        losses[row] = SoftmaxCrossEntropy(n, x, static_cast<int64_t>(targets[row]), dx);
      } else if (kind == LossKind::kSigmoidCrossEntropy) {
        losses[row] = SigmoidCrossEntropy(n, x, targets + row * n, dx);
      } else {
        const float divisor = kind == LossKind::kMeanSquaredError ? static_cast<float>(n) : 1;
        losses[row] = SquaredError(n, x, targets + row * n, divisor, dx);
      }
    }
  }

  void Divide(int64_t n, float divisor, float* x) const override {
    for (int64_t i = 0; i < n; ++i) x[i] /= divisor;
  }

  void Sgd(const SgdRule& rule, int64_t n, const float* gradient, BeforeAfter w,
           BeforeAfter v) const override {
    for (int64_t i = 0; i < n; ++i) {
      v.after[i] = Flush(std::fma(rule.momentum, v.before[i], gradient[i]));
      w.after[i] = std::fma(rule.step, v.after[i], w.before[i]);
    }
  }

  void Adam(const AdamRule& rule, int64_t n, const float* gradient, BeforeAfter w, BeforeAfter m,
            BeforeAfter v) const override {
    for (int64_t i = 0; i < n; ++i) {
      const float g = gradient[i];
      m.after[i] = Flush(std::fma(rule.beta1, m.before[i], rule.one_minus_beta1 * g));
      v.after[i] = Flush(std::fma(rule.beta2, v.before[i], (rule.one_minus_beta2 * g) * g));
      const float u =
          m.after[i] / std::fma(std::sqrt(v.after[i]), rule.root_correction, rule.epsilon);
      const float old = w.before[i];
      w.after[i] = std::fma(rule.step, u, rule.decay == 0 ? old : std::fma(rule.decay, old, old));
    }
  }

  NonFinite Check(int64_t n, float* x) const override {
    const NonFinite counts{std::count_if(x, x + n, [](float v) { return std::isnan(v); }),
                           std::count_if(x, x + n, [](float v) { return std::isinf(v); })};
    std::replace_if(
        x, x + n, [](float v) { return std::isnan(v); }, kCanonicalNan);
    return counts;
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
