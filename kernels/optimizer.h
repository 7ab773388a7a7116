// The constants of one update. They are worked out in binary64 and rounded once.

#ifndef SAMESUM_KERNELS_OPTIMIZER_H_
#define SAMESUM_KERNELS_OPTIMIZER_H_

namespace samesum {

struct SgdRule {
  float momentum;
  float step;  // Minus the learning rate.
};

struct AdamRule {
  float beta1;
  float one_minus_beta1;
  float beta2;
  float one_minus_beta2;
  float root_correction;  // 1 / sqrt(1 - p2)
  float epsilon;
  float step;       // -learning_rate / (1 - p1)
  float decay = 0;  // -learning_rate * weight_decay
};

SgdRule MakeSgdRule(double learning_rate, double momentum);

// `p1` and `p2` are the products of the betas over all updates, this one included.
AdamRule MakeAdamRule(double learning_rate, double beta1, double beta2, double epsilon, double p1,
                      double p2);

// An update reads one copy of an array and writes another, so that it can be thrown away. The two
// may also be the same.
struct BeforeAfter {
  const float* before;
  float* after;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_OPTIMIZER_H_
