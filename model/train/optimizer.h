#ifndef SAMESUM_MODEL_TRAIN_OPTIMIZER_H_
#define SAMESUM_MODEL_TRAIN_OPTIMIZER_H_

#include <array>
#include <string>
#include <vector>

#include "kernels/optimizer.h"
#include "model/graph/graph.h"

namespace samesum {

// Fills in the defaults too. An error names the field and the rule.
absl::Status CheckOptimizer(v1::Optimizer& optimizer);

// The running products of Adam's two betas, with one factor for each update applied.
using BetaPowers = std::array<double, 2>;
inline constexpr BetaPowers kInitialPowers = {1, 1};
inline constexpr const char* kPowersTensor = "optimizer/beta_powers";

// What a checkpoint puts before a parameter's name, for each of its slots. Weights come first.
std::vector<std::string> SlotPrefixes(const v1::Optimizer& optimizer);

// How many of those a parameter has.
inline size_t SlotsOf(const Parameter& parameter, size_t slots) {
  return parameter.optimized() ? slots : 1;
}

// The factor on the learning rate at `step`, from 1.
double ScheduleFactor(const v1::Schedule& schedule, int64_t step);

// How the optimizer treats a parameter. Its places are left for the caller.
UpdatedArray UpdatedArrayOf(const v1::Optimizer& optimizer, const Parameter& parameter);

// The rule of `step`, which also brings `powers` up to it.
UpdateRule RuleOfStep(const v1::Optimizer& optimizer, int64_t step, BetaPowers& powers);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_OPTIMIZER_H_
