#ifndef SAMESUM_MODEL_TRAIN_OPTIMIZER_H_
#define SAMESUM_MODEL_TRAIN_OPTIMIZER_H_

#include <absl/container/inlined_vector.h>

#include <array>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "kernels/device.h"
#include "model/graph/graph.h"

namespace samesum {

// Fills in the defaults too. An error names the field and the rule.
absl::Status CheckOptimizer(v1::Optimizer& optimizer);

// The running products of Adam's two betas, with one factor for each update applied.
using BetaPowers = std::array<double, 2>;
inline constexpr BetaPowers kInitialPowers = {1, 1};
inline constexpr const char* kPowersTensor = "optimizer/beta_powers";

// Each parameter has up to this many arrays: its weights, and the optimizer's state for them.
inline constexpr int kMaxSlots = 3;

// What a checkpoint puts before a parameter's name, for each of those arrays. Weights come first.
std::vector<std::string> SlotPrefixes(const v1::Optimizer& optimizer);

// How many of those a parameter has.
inline size_t SlotsOf(const Parameter& parameter, size_t slots) {
  return parameter.optimized() ? slots : 1;
}

// The factor on the learning rate at `step`, from 1.
double ScheduleFactor(const v1::Schedule& schedule, int64_t step);

// One step's update.
class Update {
 public:
  Update(const v1::Optimizer& optimizer, BetaPowers before, int64_t step);

  // As they stand once this update is applied.
  BetaPowers powers() const { return powers_; }

  // `slots` follows the order of SlotPrefixes. A statistic has only the first, and its `gradient`
  // may be rewritten with the same values.
  void Apply(const Device& device, const Parameter& parameter, int64_t n, float* gradient,
             std::span<const BeforeAfter> slots) const;

 private:
  using Rule = std::variant<SgdRule, AdamRule>;

  BetaPowers powers_;
  absl::InlinedVector<Rule, 8> rules_;  // Those of the groups, and then that of all other tensors.
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_OPTIMIZER_H_
