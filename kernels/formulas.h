// The arithmetic on single values, as docs/numerics.md defines it. The reference device and the GPU
// kernels are loops around these.

#ifndef SAMESUM_KERNELS_FORMULAS_H_
#define SAMESUM_KERNELS_FORMULAS_H_

#include <cmath>
#include <cstdint>

#include "base/portable.h"
#include "kernels/elementary.h"
#include "kernels/functions.h"
#include "kernels/optimizer.h"
#include "kernels/window.h"

namespace samesum::formula {

SAMESUM_PORTABLE float Relu(float x) { return x <= 0 ? 0 : x; }

SAMESUM_PORTABLE float Sigmoid(float x) {
  const float e = Exp(-std::abs(x));
  return (x >= 0 ? 1 : e) / (1 + e);
}

SAMESUM_PORTABLE float Softplus(float x) { return Relu(x) + Log1p(Exp(-std::abs(x))); }

// `value` where `x` lets it pass, for the functions that are their own gradients.
SAMESUM_PORTABLE float Gate(Activation gate, float x, float value) {
  if (gate.function == Function::kThreshold) return x < gate.setting ? 0 : value;
  if (gate.function == Function::kLeakyRelu) return x <= 0 ? value * gate.setting : value;
  return x <= 0 ? 0 : value;
}

SAMESUM_PORTABLE float Evaluate(Activation activation, float x) {
  switch (activation.function) {
    case Function::kExp:
      return Exp(x);
    case Function::kLog:
      return Log(x);
    case Function::kLog1p:
      return Log1p(x);
    case Function::kTanh:
      return Tanh(x);
    case Function::kSigmoid:
      return Sigmoid(x);
    case Function::kSoftplus:
      return Softplus(x);
    default:
      return Gate(activation, x, x);
  }
}

// See GradientReadsOutput for `saved`.
SAMESUM_PORTABLE float Gradient(Activation activation, float saved, float dy) {
  switch (activation.function) {
    case Function::kTanh:
      return dy * std::fma(-saved, saved, 1.0F);
    case Function::kSigmoid:
      return dy * (saved * (1 - saved));
    case Function::kSoftplus:
      return dy * Sigmoid(saved);
    default:
      return Gate(activation, saved, dy);
  }
}

// The order of max, max-pool and top-k.
SAMESUM_PORTABLE bool RanksAbove(float a, float b) {
  return std::isnan(a) ? !std::isnan(b) : a > b;
}

// The place that a max-pool's output takes its value from, in one channel of an image.
SAMESUM_PORTABLE int64_t PoolWinner(const Window& window, const float* channel, int64_t oh,
                                    int64_t ow) {
  int64_t best = -1;
  for (int64_t kh = 0; kh < window.h.size; ++kh) {
    for (int64_t kw = 0; kw < window.w.size; ++kw) {
      const int64_t ih = window.h.InputAt(oh, kh);
      const int64_t iw = window.w.InputAt(ow, kw);
      const int64_t at = (ih * window.w.in + iw) * window.in_channels;
      if (ih >= 0 && iw >= 0 && (best < 0 || RanksAbove(channel[at], channel[best]))) best = at;
    }
  }
  return best;
}

// Every loss but softmax is tree(LossTerm) / LossDivisor.
SAMESUM_PORTABLE float LossDivisor(LossKind kind, int64_t n) {
  return kind == LossKind::kSumSquaredError ? 1 : static_cast<float>(n);
}

SAMESUM_PORTABLE float LossTerm(LossKind kind, float x, float t) {
  if (kind != LossKind::kSigmoidCrossEntropy) return (x - t) * (x - t);
  return (1 - t == 0 ? 0 : (1 - t) * Softplus(x)) + (t == 0 ? 0 : t * Softplus(-x));
}

SAMESUM_PORTABLE float LossSlope(LossKind kind, float x, float t, float divisor) {
  return (kind == LossKind::kSigmoidCrossEntropy ? Sigmoid(x) - t : (x - t) + (x - t)) / divisor;
}

// For softmax, `z` is an output less the row's largest, and `s` is tree(exp(z)).
SAMESUM_PORTABLE float SoftmaxLoss(float z_of_class, float s) { return Log(s) - z_of_class; }

SAMESUM_PORTABLE float SoftmaxSlope(float z, float s, bool is_class) {
  const float share = Exp(z) / s;
  return is_class ? share - 1 : share;
}

SAMESUM_PORTABLE float Flush(float x) { return std::abs(x) < 0x1p-126F ? 0 : x; }

SAMESUM_PORTABLE void Sgd(const SgdRule& rule, float g, float& w, float& v) {
  v = Flush(std::fma(rule.momentum, v, g));
  w = std::fma(rule.step, v, w);
}

SAMESUM_PORTABLE void Adam(const AdamRule& rule, float g, float& w, float& m, float& v) {
  m = Flush(std::fma(rule.beta1, m, rule.one_minus_beta1 * g));
  v = Flush(std::fma(rule.beta2, v, (rule.one_minus_beta2 * g) * g));
  const float u = m / std::fma(std::sqrt(v), rule.root_correction, rule.epsilon);
  w = std::fma(rule.step, u, rule.decay == 0 ? w : std::fma(rule.decay, w, w));
}

SAMESUM_PORTABLE constexpr float Dropout(float x, float draw, float rate, float scale) {
  const float kept = x * scale;
  return draw < rate ? 0 : kept;
}

// The part of a unit vector's gradient that is not along the vector.
SAMESUM_PORTABLE constexpr float Across(float gradient, float along, float unit) {
  return gradient - along * unit;
}

}  // namespace samesum::formula

#endif  // SAMESUM_KERNELS_FORMULAS_H_
