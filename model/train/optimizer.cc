#include "model/train/optimizer.h"

#include <cmath>

#include "formats/runs/checkpoint.h"

namespace samesum {
namespace {

template <typename Settings>
absl::Status CheckLearningRate(const std::string& kind, const Settings& settings) {
  if (!settings.has_learning_rate()) return Invalid("optimizer.%s.learning_rate: is missing", kind);
  const double rate = settings.learning_rate();
  if (rate == 0 || (rate > 0 && std::isnormal(static_cast<float>(rate)))) return absl::OkStatus();
  return Invalid("optimizer.%s.learning_rate: must be 0, or positive in float32, not %g", kind,
                 rate);
}

absl::Status CheckWeightDecay(const std::string& kind, double decay, double learning_rate) {
  if (decay >= 0 && decay * learning_rate <= 1) return absl::OkStatus();
  return Invalid("optimizer.%s.weight_decay: must be from 0 to 1 / learning_rate, not %g", kind,
                 decay);
}

double LearningRateOf(const v1::Optimizer& optimizer, const v1::Optimizer::Group& group) {
  if (group.has_learning_rate()) return group.learning_rate();
  return optimizer.has_sgd()
             ? optimizer.sgd().learning_rate()
             : (optimizer.has_adam() ? optimizer.adam() : optimizer.adamw()).learning_rate();
}

double WeightDecayOf(const v1::Optimizer& optimizer, const v1::Optimizer::Group& group) {
  return group.has_weight_decay() ? group.weight_decay() : optimizer.adamw().weight_decay();
}

absl::Status CheckGroups(const v1::Optimizer& optimizer) {
  for (int index = 0; index < optimizer.groups_size(); ++index) {
    const v1::Optimizer::Group& group = optimizer.groups(index);
    const std::string kind = absl::StrFormat("groups[%d]", index);
    if (group.tensors().empty())
      return Invalid(R"(optimizer.%s.tensors: is missing; give patterns such as "*.bias")", kind);
    if (group.has_learning_rate()) RETURN_IF_ERROR(CheckLearningRate(kind, group));
    if (group.has_weight_decay() && !optimizer.has_adamw())
      return Invalid("optimizer.%s.weight_decay: belongs to adamw", kind);
    RETURN_IF_ERROR(
        CheckWeightDecay(kind, WeightDecayOf(optimizer, group), LearningRateOf(optimizer, group)));
  }
  return absl::OkStatus();
}

absl::Status CheckDecay(const char* field, double decay) {
  if (decay >= 0 && static_cast<float>(decay) < 1) return absl::OkStatus();
  return Invalid("optimizer.%s: must be at least 0 and below 1, not %g", field, decay);
}

absl::Status CheckAdam(const std::string& kind, v1::Adam& adam) {
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  if (!adam.has_epsilon()) adam.set_epsilon(1e-8);
  RETURN_IF_ERROR(CheckLearningRate(kind, adam));
  RETURN_IF_ERROR(CheckDecay((kind + ".beta1").c_str(), adam.beta1()));
  RETURN_IF_ERROR(CheckDecay((kind + ".beta2").c_str(), adam.beta2()));
  if (adam.epsilon() < 0 || !std::isnormal(static_cast<float>(adam.epsilon()))) {
    return Invalid("optimizer.%s.epsilon: must be positive in float32, from 1.2e-38 up, not %g",
                   kind, adam.epsilon());
  }
  if (kind == "adam")
    return adam.has_weight_decay() ? Invalid("optimizer.adam.weight_decay: belongs to adamw")
                                   : absl::OkStatus();
  if (!adam.has_weight_decay()) adam.set_weight_decay(0.01);
  return CheckWeightDecay(kind, adam.weight_decay(), adam.learning_rate());
}

absl::Status CheckKind(v1::Optimizer& optimizer) {
  if (optimizer.has_adam()) return CheckAdam("adam", *optimizer.mutable_adam());
  if (optimizer.has_adamw()) return CheckAdam("adamw", *optimizer.mutable_adamw());
  if (!optimizer.has_sgd())
    return Invalid(R"(optimizer: is missing; give "sgd", "adam" or "adamw", with a learning_rate)");
  RETURN_IF_ERROR(CheckLearningRate("sgd", optimizer.sgd()));
  return CheckDecay("sgd.momentum", optimizer.sgd().momentum());
}

absl::Status CheckSchedule(const v1::Schedule& schedule) {
  if (schedule.warmup_steps() < 0) return Invalid("warmup_steps: must not be negative");
  if (!v1::Schedule::Decay_IsValid(schedule.decay()))
    return Invalid("decay: %d is unknown", schedule.decay());
  if (schedule.decay() != v1::Schedule::linear && schedule.decay() != v1::Schedule::cosine) {
    if (schedule.decay_steps() == 0 && schedule.final_factor() == 0) return absl::OkStatus();
    return Invalid("decay: must be linear or cosine for decay_steps or final_factor to count");
  }
  if (schedule.decay_steps() < 1)
    return Invalid("decay_steps: must be at least 1, not %d", schedule.decay_steps());
  if (schedule.final_factor() >= 0 && schedule.final_factor() <= 1) return absl::OkStatus();
  return Invalid("final_factor: must be from 0 to 1, not %g", schedule.final_factor());
}

// sin(pi / 2 * x)^2 for x from 0 to 1, by Taylor's series. libm's differs between systems.
double SineSquared(double x) {
  const double angle = 0x1.921fb54442d18p+0 * x;
  double sum = 1;
  for (int n = 22; n >= 2; n -= 2) sum = 1 - angle * angle * sum / (n * (n + 1));
  return (angle * sum) * (angle * sum);
}

}  // namespace

absl::Status CheckOptimizer(v1::Optimizer& optimizer) {
  if (const absl::Status sound = CheckSchedule(optimizer.schedule()); !sound.ok())
    return Invalid("optimizer.schedule.%s", sound.message());
  if (optimizer.has_clip_norm() &&
      !(optimizer.clip_norm() > 0 && std::isfinite(optimizer.clip_norm()))) {
    return Invalid("optimizer.clip_norm: must be positive and finite, not %g",
                   optimizer.clip_norm());
  }
  RETURN_IF_ERROR(CheckKind(optimizer));
  return CheckGroups(optimizer);
}

std::vector<std::string> SlotPrefixes(const v1::Optimizer& optimizer) {
  if (optimizer.has_sgd()) return {std::string(kWeightsPrefix), "optimizer/v/"};
  return {std::string(kWeightsPrefix), "optimizer/m/", "optimizer/v/"};
}

double ScheduleFactor(const v1::Schedule& schedule, int64_t step) {
  const auto now = static_cast<double>(step);
  const double warmup = schedule.warmup_steps();
  if (now <= warmup) return now / warmup;
  if (schedule.decay() == v1::Schedule::constant) return 1;
  if (schedule.decay() == v1::Schedule::inverse_sqrt) return std::sqrt(std::max(warmup, 1.0) / now);
  const double left = 1 - std::min((now - warmup) / schedule.decay_steps(), 1.0);
  const double shape = schedule.decay() == v1::Schedule::cosine ? SineSquared(left) : left;
  return schedule.final_factor() + (1 - schedule.final_factor()) * shape;
}

UpdatedArray UpdatedArrayOf(const v1::Optimizer& optimizer, const Parameter& parameter) {
  const v1::Optimizer::Group& group = parameter.group ? optimizer.groups(*parameter.group)
                                                      : v1::Optimizer::Group::default_instance();
  return {.size = parameter.size(),
          .slots = static_cast<int>(SlotsOf(parameter, SlotPrefixes(optimizer).size())),
          .divisor = parameter.finished_by_operator ? UpdatedArray::kNone
                     : parameter.momentum           ? UpdatedArray::kRows
                                                    : UpdatedArray::kLoss,
          .learning_rate = parameter.momentum.value_or(LearningRateOf(optimizer, group)),
          .weight_decay = WeightDecayOf(optimizer, group)};
}

UpdateRule RuleOfStep(const v1::Optimizer& optimizer, int64_t step, BetaPowers& powers) {
  const double factor = ScheduleFactor(optimizer.schedule(), step);
  if (optimizer.has_sgd()) return UpdateRule::Sgd(factor, optimizer.sgd().momentum());
  const v1::Adam& adam = optimizer.has_adam() ? optimizer.adam() : optimizer.adamw();
  powers = {powers[0] * adam.beta1(), powers[1] * adam.beta2()};
  return UpdateRule::Adam(factor, adam.beta1(), adam.beta2(), adam.epsilon(), powers[0], powers[1]);
}

}  // namespace samesum
