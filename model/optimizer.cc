#include "model/optimizer.h"

#include <cmath>

#include "formats/checkpoint.h"

namespace samesum {
namespace {

template <typename Settings>
absl::Status CheckLearningRate(const char* kind, const Settings& settings) {
  if (!settings.has_learning_rate()) return Invalid("optimizer.%s.learning_rate: is missing", kind);
  const double rate = settings.learning_rate();
  if (rate == 0 || (rate > 0 && std::isnormal(static_cast<float>(rate)))) return absl::OkStatus();
  return Invalid("optimizer.%s.learning_rate: must be 0, or positive in float32, not %g", kind,
                 rate);
}

absl::Status CheckDecay(const char* field, double decay) {
  if (decay >= 0 && static_cast<float>(decay) < 1) return absl::OkStatus();
  return Invalid("optimizer.%s: must be at least 0 and below 1, not %g", field, decay);
}

}  // namespace

absl::Status CheckOptimizer(v1::Optimizer& optimizer) {
  if (optimizer.has_sgd()) {
    RETURN_IF_ERROR(CheckLearningRate("sgd", optimizer.sgd()));
    return CheckDecay("sgd.momentum", optimizer.sgd().momentum());
  }
  if (!optimizer.has_adam()) {
    return Invalid(R"(optimizer: is missing; give "sgd" or "adam", with a learning_rate)");
  }
  v1::Adam& adam = *optimizer.mutable_adam();
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  if (!adam.has_epsilon()) adam.set_epsilon(1e-8);
  RETURN_IF_ERROR(CheckLearningRate("adam", adam));
  RETURN_IF_ERROR(CheckDecay("adam.beta1", adam.beta1()));
  RETURN_IF_ERROR(CheckDecay("adam.beta2", adam.beta2()));
  if (adam.epsilon() < 0 || !std::isnormal(static_cast<float>(adam.epsilon()))) {
    return Invalid("optimizer.adam.epsilon: must be positive in float32, from 1.2e-38 up, not %g",
                   adam.epsilon());
  }
  return absl::OkStatus();
}

std::vector<std::string> SlotPrefixes(const v1::Optimizer& optimizer) {
  if (optimizer.has_adam()) return {std::string(kWeightsPrefix), "optimizer/m/", "optimizer/v/"};
  return {std::string(kWeightsPrefix), "optimizer/v/"};
}

Update::Update(const v1::Optimizer& optimizer, BetaPowers before)
    : powers_(before), is_adam_(optimizer.has_adam()) {
  if (is_adam_) {
    const v1::Adam& adam = optimizer.adam();
    powers_ = {before[0] * adam.beta1(), before[1] * adam.beta2()};
    adam_ = MakeAdamRule(adam.learning_rate(), adam.beta1(), adam.beta2(), adam.epsilon(),
                         powers_[0], powers_[1]);
  } else {
    sgd_ = MakeSgdRule(optimizer.sgd().learning_rate(), optimizer.sgd().momentum());
  }
}

void Update::Apply(const Device& device, int64_t n, const float* gradient,
                   std::span<const BeforeAfter> slots) const {
  if (is_adam_) {
    device.Adam(adam_, n, gradient, slots[0], slots[1], slots[2]);
  } else {
    device.Sgd(sgd_, n, gradient, slots[0], slots[1]);
  }
}

}  // namespace samesum
