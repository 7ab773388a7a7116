#include "kernels/optimizer.h"

#include <cmath>

namespace samesum {

UpdateRule UpdateRule::Sgd(double factor, double momentum) {
  UpdateRule rule;
  rule.factor_ = factor;
  rule.momentum_ = momentum;
  return rule;
}

UpdateRule UpdateRule::Adam(double factor, double beta1, double beta2, double epsilon, double p1,
                            double p2) {
  UpdateRule rule;
  rule.factor_ = factor;
  rule.correction_ = 1 - p1;
  rule.adam_ = {.beta1 = static_cast<float>(beta1),
                .one_minus_beta1 = static_cast<float>(1 - beta1),
                .beta2 = static_cast<float>(beta2),
                .one_minus_beta2 = static_cast<float>(1 - beta2),
                .root_correction = static_cast<float>(1 / std::sqrt(1 - p2)),
                .epsilon = static_cast<float>(epsilon)};
  return rule;
}

}  // namespace samesum
