// One weight's update. The reference device and the GPU kernels are loops around these.

#ifndef SAMESUM_KERNELS_UPDATE_FORMULAS_H_
#define SAMESUM_KERNELS_UPDATE_FORMULAS_H_

#include <cmath>

#include "base/portable.h"
#include "kernels/optimizer.h"

namespace samesum::formula {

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

}  // namespace samesum::formula

#endif  // SAMESUM_KERNELS_UPDATE_FORMULAS_H_
