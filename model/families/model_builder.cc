#include "model/families/model_builder.h"

#include <absl/strings/str_join.h>

#include <cmath>

#include "base/text.h"

namespace samesum {

absl::Status CheckLora(v1::Lora& lora) {
  constexpr int kMostRank = 4096;
  if (!lora.has_rank()) lora.set_rank(8);
  if (!lora.has_alpha()) lora.set_alpha(8);
  if (lora.rank() < 1 || lora.rank() > kMostRank)
    return Invalid("model.lora.rank: must be from 1 to %d, not %d", kMostRank, lora.rank());
  if (!(lora.alpha() > 0 && std::isnormal(static_cast<float>(lora.alpha() / lora.rank()))))
    return Invalid("model.lora.alpha: must be positive in float32, not %g", lora.alpha());
  if (!(lora.dropout() >= 0 && static_cast<float>(lora.dropout()) < 1))
    return Invalid("model.lora.dropout: must be at least 0 and below 1, not %g", lora.dropout());
  if (lora.targets().empty())
    return Invalid(R"(model.lora.targets: is missing; name some dense layers, or "all-linear")");
  return absl::OkStatus();
}

ModelBuilder::Value ModelBuilder::Dense(const std::string& name, Value x, ops::Settings settings,
                                        double deviation) {
  const Value layer = Add(name, "dense", {x}, settings,
                          {.initial = ops::Initial{ops::Initial::kNormal, deviation}});
  kinds_.insert(name.substr(name.rfind('.') + 1));
  bool targeted = false;
  for (const std::string& target : graph_.job.model().lora().targets()) {
    if (target != "all-linear" && name != target && !name.ends_with("." + target)) continue;
    matched_.insert(target);
    targeted = true;
  }
  return targeted && status().ok() ? Adapt(name, x, layer, settings.Flag("transposed")) : layer;
}

// The names, the layouts and the start are those of peft.
ModelBuilder::Value ModelBuilder::Adapt(const std::string& name, Value x, Value layer,
                                        bool transposed) {
  const v1::Lora& lora = graph_.job.model().lora();
  const auto factor = [&](const char* suffix, Value input, int64_t units, ops::Initial initial) {
    ops::Settings settings = {{"units", units}, {"transposed", true}};
    return Add(name + suffix, "dense", {input}, settings, {.initial = initial});
  };
  const double limit = 1 / std::sqrt(static_cast<double>(graph_.nodes[x].channels()));
  const double scale = lora.alpha() / lora.rank();
  const Value a = factor(".lora_A", Dropout(name + ".lora_dropout", x, lora.dropout()), lora.rank(),
                         {ops::Initial::kUniform, limit});
  const Value scaled = Add(name + ".lora_scale", "scale", {a}, {{"factor", scale}});
  const Value b = factor(".lora_B", scaled, graph_.nodes[layer].channels(), {});
  if (!status().ok()) return layer;
  const auto weight_of = [&](Value node) { return graph_.nodes[node].parameters[0]; };
  graph_.parameters[weight_of(a)].of_adapter = graph_.parameters[weight_of(b)].of_adapter = true;
  graph_.adapters.push_back({weight_of(layer), weight_of(a), weight_of(b), transposed, scale});
  return Add(name + ".lora_sum", "add", {layer, b});
}

ModelBuilder::Value ModelBuilder::Dropout(const std::string& name, Value x, double rate) {
  return rate == 0 ? x : Add(name, "dropout", {x}, {{"rate", rate}, {"by_name", true}});
}

absl::Status ModelBuilder::FinishWithHead(Value x, std::optional<Value> tied_to, double deviation) {
  ops::Settings head = {{"units", graph_.vocabulary}, {"transposed", true}};
  Add("lm_head", "dense", {x}, head,
      {.tied_to = tied_to, .initial = ops::Initial{ops::Initial::kNormal, deviation}});
  RETURN_IF_ERROR(Within("model", Finish("token_cross_entropy")));
  if (!graph_.job.model().has_lora()) return absl::OkStatus();
  for (const std::string& target : graph_.job.model().lora().targets()) {
    if (matched_.contains(target)) continue;
    return Invalid("model.lora.targets: %s matches no layer that takes an adapter; there is %s",
                   Quoted(target), absl::StrJoin(kinds_, ", "));
  }
  for (Parameter& parameter : graph_.parameters) parameter.frozen = !parameter.of_adapter;
  return absl::OkStatus();
}

}  // namespace samesum
