// The constants of one update. They are worked out in binary64 and rounded once.

#ifndef SAMESUM_KERNELS_OPTIMIZER_H_
#define SAMESUM_KERNELS_OPTIMIZER_H_

#include <cstdint>

#include "base/portable.h"

namespace samesum {

// An array of a model has up to this many slots: its weights, and the optimizer's state for them.
inline constexpr int kMaxSlots = 3;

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
  float step;   // -learning_rate / (1 - p1)
  float decay;  // -learning_rate * weight_decay
};

// An array of a model, as all of its updates treat it.
struct UpdatedArray {
  static constexpr int64_t kFrozen = -1;
  enum Divisor : uint8_t { kNone, kLoss, kRows };

  SAMESUM_PORTABLE bool frozen() const { return gradient == kFrozen; }
  // Whether its gradient counts in the norm, and is clipped.
  SAMESUM_PORTABLE bool optimized() const { return slots > 1; }

  int64_t size = 0;
  int64_t offset = 0;    // In each slot of the state, or among the frozen weights.
  int64_t gradient = 0;  // In the sums.
  // Adam has three, and SGD two. What has one is frozen, or is a running statistic, which moves by
  // `learning_rate` times its gradient.
  int slots = 1;
  Divisor divisor = kNone;
  double learning_rate = 0;
  double weight_decay = 0;
};

// What the rules of all arrays share in one step.
class UpdateRule {
 public:
  // `factor` is the schedule's, on the learning rates.
  static UpdateRule Sgd(double factor, double momentum);
  // `p1` and `p2` are the products of the betas over all updates, this one included.
  static UpdateRule Adam(double factor, double beta1, double beta2, double epsilon, double p1,
                         double p2);

  // A statistic takes a step without a velocity.
  SAMESUM_PORTABLE SgdRule SgdFor(const UpdatedArray& array) const {
    if (!array.optimized()) return {0, static_cast<float>(array.learning_rate)};
    return {static_cast<float>(momentum_), static_cast<float>(-(array.learning_rate * factor_))};
  }

  SAMESUM_PORTABLE AdamRule AdamFor(const UpdatedArray& array) const {
    const double rate = array.learning_rate * factor_;
    AdamRule rule = adam_;
    rule.step = static_cast<float>(-rate / correction_);
    rule.decay = static_cast<float>(-rate * array.weight_decay);
    return rule;
  }

 private:
  double factor_ = 1;
  double momentum_ = 0;
  double correction_ = 1;  // 1 - p1
  AdamRule adam_{};
};

// What the gradients are multiplied by. A `most` of zero is no limit, and a `norm` that is not
// finite is left for the checks to find.
SAMESUM_PORTABLE float ClipFactor(double norm, double most) {
  return most > 0 && norm > most && norm <= 0x1.fffffffffffffp+1023
             ? static_cast<float>(most / norm)
             : 1;
}

// An update reads one copy of an array and writes another, so that it can be thrown away. The two
// may also be the same.
struct BeforeAfter {
  const float* before;
  float* after;
};

// One update of all arrays. The pointers are to a device's memory.
struct UpdateTask {
  SAMESUM_PORTABLE float DivisorOf(const UpdatedArray& array) const {
    return array.divisor == UpdatedArray::kLoss   ? loss_divisor
           : array.divisor == UpdatedArray::kRows ? rows
                                                  : 1;
  }

  UpdateRule rule;
  double clip_norm = 0;
  // Without that: the ClipFactor, for one who has only a part of the gradients.
  float clip = 1;
  // What the sums over a batch are divided by.
  float loss_divisor = 1;
  float rows = 1;
  float* sums = nullptr;
  const float* frozen = nullptr;
  // Where `after` is null, the new values are only checked and hashed.
  BeforeAfter slots[kMaxSlots] = {};
};

// What an update finds in one block of kDigestBlock values, for the slots that its array has.
struct BlockFindings {
  uint64_t gradient;  // Divided, but not clipped.
  uint64_t before[kMaxSlots];
  uint64_t after[kMaxSlots];
  // In the gradient and in the new values.
  int32_t nan;
  int32_t inf;
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_OPTIMIZER_H_
