#include <cmath>
#include <map>
#include <utility>

#include "base/half.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/json_line.h"
#include "formats/hub/model_config.h"
#include "formats/hub/pretrained_folder.h"
#include "formats/runs/job_file.h"
#include "formats/runs/run_replacement.h"
#include "kernels/float_mode.h"
#include "model/families/adapters.h"
#include "model/train/starting_weights.h"

namespace samesum {
namespace {

template <typename Half>
absl::Status RoundAll(v1::DType dtype, Tensors& weights) {
  const FloatMode mode;
  for (auto& [name, tensor] : weights) {
    std::vector<Half> halves;
    halves.reserve(tensor.size());
    for (const float value : tensor.ToFloats()) {
      halves.push_back(Half::Nearest(value));
      if (std::isinf(static_cast<float>(halves.back())))
        return Invalid("--dtype: tensor %s has %g, which is too large for it", Quoted(name), value);
    }
    tensor = {dtype, tensor.shape, Bytes::Own(std::move(halves))};
  }
  return absl::OkStatus();
}

// The pretrained folder, if that has the weights that the adapters were trained on.
std::string BaseOf(const Graph& graph, const Tensors& weights) {
  const bool same =
      graph.job.initial_weights().empty() ||
      StartsWith(graph, weights, nullptr, [](const Parameter& one) { return !one.of_adapter; });
  return same ? graph.job.model().pretrained() : "";
}

// Its adapter_config.json.
std::string AdapterConfig(const Graph& graph, const std::string& base) {
  const v1::Lora& lora = graph.job.model().lora();
  JsonObject targets = JsonObject::array();
  for (const Adapter& adapter : graph.adapters)
    targets.push_back(graph.nodes[graph.parameters[adapter.weight].node].name);
  const JsonObject config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base.empty() ? JsonObject() : JsonObject(base)},
      {"r", lora.rank()},
      {"lora_alpha", lora.alpha()},
      {"lora_dropout", lora.dropout()},
      {"target_modules", targets},
      {"fan_in_fan_out", !graph.adapters[0].transposed},
      {"bias", "none"}};
  return config.dump(2, ' ', false, JsonObject::error_handler_t::replace) + "\n";
}

// Unless some are frozen, the weights are all in the run, so they can be exported without the
// folder that it started from.
absl::StatusOr<std::map<std::string, Bytes>> CompanionsOf(const v1::Model& model) {
  if (model.pretrained().empty()) return std::map<std::string, Bytes>();
  const absl::StatusOr<PretrainedFolder> folder = PretrainedFolder::Find(model.pretrained());
  if (folder.ok()) return folder->ReadCompanions();
  Say(
      absl::StrFormat("warning: the tokenizer's files are left out: %s: %s; if it has moved, put "
                      "it beside job.json",
                      kPretrainedField, MessageOf(folder.status())));
  return std::map<std::string, Bytes>();
}

}  // namespace

absl::Status Export(const ExportFlags& flags) {
  if (flags.dtype != "float32" && flags.dtype != "float16" && flags.dtype != "bfloat16")
    return Invalid("--dtype: must be float32, float16 or bfloat16, not %s", Quoted(flags.dtype));
  RETURN_IF_ERROR(FinishReplacingRun(flags.run));
  const RunFiles run{flags.run};
  ASSIGN_OR_RETURN(const v1::Job job, ReadStoredJob(run));
  if (!job.has_model()) {
    return Invalid("%s: has `layers`, and transformers loads only a `model`; its weights are in %s",
                   run.job().string(), run.weights().string());
  }
  if (flags.merge && !job.model().has_lora())
    return Invalid("--merge: %s has no `lora`", run.job().string());
  ASSIGN_OR_RETURN(const Graph graph, Within(run.job().string(), Graph::Build(job)));
  // Read as a start, they are known to be the model's tensors, and finite.
  ASSIGN_OR_RETURN(Checkpoint state, StateWithWeights(graph, run.weights()));
  Tensors weights = std::exchange(state, {}).Weights();
  const bool adapter = job.model().has_lora() && !flags.merge;
  const std::string base = adapter ? BaseOf(graph, weights) : "";
  if (adapter && base.empty())
    Say("warning: the adapter's base is no pretrained folder; --merge writes a model that loads by "
        "itself");
  weights = adapter ? AdapterForPeft(graph, weights) : Merged(graph, std::move(weights));
  if (flags.dtype == "float16") RETURN_IF_ERROR(RoundAll<Float16>(v1::F16, weights));
  if (flags.dtype == "bfloat16") RETURN_IF_ERROR(RoundAll<BFloat16>(v1::BF16, weights));
  ASSIGN_OR_RETURN(const ModelConfig config, ModelConfig::Parse(job.model().config_json()));
  ASSIGN_OR_RETURN(const auto companions, CompanionsOf(job.model()));
  RETURN_IF_ERROR(Within(
      "--output",
      WritePretrainedFolder(flags.output, adapter ? HubFolder::kAdapter : HubFolder::kModel,
                            adapter ? AdapterConfig(graph, base) : config.TextFor(flags.dtype),
                            weights, companions)));

  if (flags.json) {
    PrintJson({{"output", flags.output}, {"dtype", flags.dtype}, {"tensors", weights.size()}});
  } else {
    Print(
        absl::StrFormat("wrote %d tensors of %s to %s", weights.size(), flags.dtype, flags.output));
  }
  return absl::OkStatus();
}

}  // namespace samesum
