#include "model/families/families.h"
#include "model/families/model_builder.h"

#include <cstdint>
#include <map>
#include <string>

namespace samesum {
namespace {

absl::StatusOr<const Family*> FamilyOf(ModelConfig& config) {
  static constexpr const Family* kFamilies[] = {&kGpt2, &kLlama, &kMistral, &kQwen2, &kQwen3};
  const std::string type = config.Text("model_type", "");
  RETURN_IF_ERROR(Within("model: config.json", config.status()));
  if (type.empty()) return Invalid("model: config.json: model_type: is missing");
  std::string known;
  for (const Family* family : kFamilies) {
    if (type == family->model_type) return family;
    known += (known.empty() ? "" : ", ") + std::string(family->model_type);
  }
  return Invalid("model: config.json: the model_type %s is not built; there is %s", Quoted(type),
                 known);
}

}  // namespace

absl::Status BuildModel(Graph& graph) {
  const v1::Job& job = graph.job;
  if (!job.input_shape().empty() || !job.layers().empty() ||
      job.loss() != v1::Job::loss_unspecified) {
    return Invalid("model: takes the place of input_shape, layers and loss, so give none of those");
  }
  if (job.model().config_json().empty())
    return Invalid("model: needs `pretrained`, a folder, or `config`, a config.json");
  if (const double rate = job.model().dropout(); !(rate >= 0 && static_cast<float>(rate) < 1)) {
    return Invalid("model.dropout: must be at least 0 and below 1, not %g", rate);
  }
  ASSIGN_OR_RETURN(ModelConfig config,
                   Within("model: config.json", ModelConfig::Parse(job.model().config_json())));
  ASSIGN_OR_RETURN(const Family* const family, FamilyOf(config));
  for (const char* const key :
       {"quantization_config", "pruned_heads", "auto_map", "transformers_weights"})
    config.Refuse(key);
  if (!config.Flag("is_causal", true))
    return Invalid("model: config.json: is_causal: is false, but this setting is not built");
  v1::Model& model = *graph.job.mutable_model();
  if (model.end_tokens().empty()) {
    const std::vector<int32_t> tokens = config.Tokens("eos_token_id");
    model.mutable_end_tokens()->Assign(tokens.begin(), tokens.end());
  }
  if (model.has_lora()) RETURN_IF_ERROR(CheckLora(*model.mutable_lora()));
  return family->build(config, graph);
}

const std::string& HeadOf(const Graph& graph) {
  return graph.parameters[graph.output().parameters[0]].name;
}

double InitialDeviation(ModelConfig& config) {
  // As in transformers, zero stands for the default.
  constexpr double kDefault = 0.02;
  const char* const key = "initializer_range";
  return config.Number(key, kDefault) == 0 ? kDefault : config.Positive(key, kDefault);
}

absl::Status SetTokenInput(int64_t vocabulary, int64_t positions, Graph& graph) {
  v1::Model& model = *graph.job.mutable_model();
  constexpr int64_t kLongestByDefault = 2048;
  if (!model.has_sequence_length())
    model.set_sequence_length(static_cast<int>(std::min(positions, kLongestByDefault)));
  if (model.sequence_length() < 1 || model.sequence_length() > positions) {
    return Invalid("model.sequence_length: must be from 1 to the model's %d positions, not %d",
                   positions, model.sequence_length());
  }
  graph.vocabulary = vocabulary;
  graph.positions = positions;
  graph.nodes[0].shape = {model.sequence_length()};
  graph.nodes[0].element = Element::kInt32;
  return absl::OkStatus();
}

absl::StatusOr<Tensors> ParametersAmong(const Graph& graph, const TensorsOrErrors& tensors) {
  ASSIGN_OR_RETURN(ModelConfig config, ModelConfig::Parse(graph.job.model().config_json()));
  ASSIGN_OR_RETURN(const Family* const family, FamilyOf(config));
  Tensors found;
  std::map<std::string, std::string> sources;
  for (const auto& [name, tensor] : tensors) {
    const std::string parameter = family->parameter_for(name, graph);
    if (parameter.empty()) continue;
    RETURN_IF_ERROR(tensor.status());
    if (tensor->dtype != v1::F32 && tensor->dtype != v1::F16 && tensor->dtype != v1::BF16 &&
        tensor->dtype != v1::F64) {
      return Invalid("tensor %s is %s, but weights must be floats", Quoted(name),
                     v1::DType_Name(tensor->dtype));
    }
    // Tied tensors may each have been saved.
    const Tensor& first = found.emplace(parameter, *tensor).first->second;
    const auto [source, is_first] = sources.emplace(parameter, name);
    if (!is_first && (first.shape != tensor->shape || first.ToFloats() != tensor->ToFloats())) {
      return Invalid(
          "the tensors %s and %s differ, but are one in the model; if they are not tied, set "
          "tie_word_embeddings to false",
          Quoted(source->second), Quoted(name));
    }
  }
  return found;
}

}  // namespace samesum
