#include "kernels/optimizer.h"

#include <cmath>

namespace samesum {

SgdRule MakeSgdRule(double learning_rate, double momentum) {
  return {.momentum = static_cast<float>(momentum), .step = static_cast<float>(-learning_rate)};
}

AdamRule MakeAdamRule(double learning_rate, double beta1, double beta2, double epsilon, double p1,
                      double p2) {
  return {.beta1 = static_cast<float>(beta1),
          .one_minus_beta1 = static_cast<float>(1 - beta1),
          .beta2 = static_cast<float>(beta2),
          .one_minus_beta2 = static_cast<float>(1 - beta2),
          .root_correction = static_cast<float>(1 / std::sqrt(1 - p2)),
          .epsilon = static_cast<float>(epsilon),
          .step = static_cast<float>(-learning_rate / (1 - p1))};
}

}  // namespace samesum
