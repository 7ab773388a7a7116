// Llama, and the families that differ from it in a few settings.

#include <absl/strings/str_format.h>

#include "model/families/families.h"
#include "model/families/model_builder.h"

namespace samesum {
namespace {

// Both the older `rope_theta` with `rope_scaling`, and the newer `rope_parameters`.
ops::Settings RopeSettings(ModelConfig& config, int64_t positions) {
  ModelConfig rope =
      config.Section(config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters");
  ops::Settings settings = {
      {"theta", rope.AtLeastOne("rope_theta", config.AtLeastOne("rope_theta", 10000))}};
  const std::string type =
      rope.Choice(rope.Has("rope_type") ? "rope_type" : "type", {"default", "linear", "llama3"});
  for (ModelConfig* section : {&config, &rope}) {
    if (section->Number("partial_rotary_factor", 1) != 1) section->Refuse("partial_rotary_factor");
  }
  for (const char* const key : {"full_attention", "sliding_attention"}) rope.Refuse(key);
  if (type != "default") settings.SetDefault("factor", rope.AtLeastOne("factor", std::nullopt));
  if (type != "llama3") return settings;
  const char* const original = "original_max_position_embeddings";
  settings.SetDefault("original_positions",
                      config.Count(original, rope.Count(original, positions)));
  for (const char* const key : {"low_freq_factor", "high_freq_factor"})
    settings.SetDefault(key, rope.Positive(key, std::nullopt));
  return settings;
}

struct LlamaConfig {
  // The defaults are those of transformers.
  struct Defaults {
    int64_t vocabulary, inner, positions;
    // Zero where they follow from the heads.
    int64_t key_heads, head_size;
  };

  LlamaConfig(ModelConfig& config, const v1::Model& model, Defaults usual)
      : vocabulary(config.Count("vocab_size", usual.vocabulary)),
        positions(config.Count("max_position_embeddings", usual.positions)),
        width(config.Count("hidden_size", 4096)),
        inner(config.Count("intermediate_size", usual.inner)),
        heads(config.Count("num_attention_heads", 32)),
        key_heads(config.Count("num_key_value_heads",
                               usual.key_heads > 0 && !config.IsNull("num_key_value_heads")
                                   ? usual.key_heads
                                   : heads)),
        head_size(config.Count("head_dim", usual.head_size > 0 ? usual.head_size : width / heads)),
        windows(config.Count("num_hidden_layers", 32, kMostBlocks)),
        epsilon(config.Positive("rms_norm_eps", 1e-6)),
        deviation(InitialDeviation(config)),
        dropout(model.has_dropout() ? model.dropout() : config.Rate("attention_dropout", 0)),
        tied(config.Flag("tie_word_embeddings", false)),
        padding(config.Tokens("pad_token_id")),
        rope(RopeSettings(config, positions)) {
    config.Choice("hidden_act", {"silu", "swish"});
  }

  int64_t vocabulary, positions, width, inner, heads, key_heads, head_size;
  std::vector<int64_t> windows;  // By block. Zero for none.
  double epsilon, deviation, dropout;
  bool tied;
  std::vector<int32_t> padding;
  ops::Settings rope;
  // What the families differ in.
  bool query_bias = false, output_bias = false, inner_bias = false, norms_heads = false;
};

class Llama {
 public:
  using Value = GraphBuilder::Value;

  Llama(const LlamaConfig& config, Graph& graph) : c_(config), g_(graph) {}

  absl::Status Build() {
    ops::Settings embedding = {
        {"vocabulary", c_.vocabulary}, {"units", c_.width}, {"deviation", c_.deviation}};
    // As in PyTorch, a negative one counts from the end.
    for (const int32_t token : c_.padding)
      embedding.SetDefault("padding_token", token < 0 ? token + c_.vocabulary : token);
    const Value table =
        g_.Add("model.embed_tokens", "embedding", {GraphBuilder::kInput}, std::move(embedding));
    Value x = table;
    for (size_t block = 0; block < c_.windows.size(); ++block) {
      const std::string name = absl::StrFormat("model.layers.%d.", block);
      x = g_.Add(
          name + "self_attn.residual", "add",
          {x, Attention(name + "self_attn", Norm(name + "input_layernorm", x), c_.windows[block])});
      x = g_.Add(name + "mlp.residual", "add",
                 {x, Mlp(name + "mlp.", Norm(name + "post_attention_layernorm", x))});
    }
    return g_.FinishWithHead(Norm("model.norm", x), c_.tied ? std::optional(table) : std::nullopt,
                             c_.deviation);
  }

 private:
  Value Attention(const std::string& name, Value x, int64_t window) {
    const auto turned = [&](const std::string& part, int64_t heads) {
      Value h = Dense(part + "_proj", x, heads * c_.head_size, c_.query_bias);
      if (c_.norms_heads) h = Norm(part + "_norm", h, heads);
      ops::Settings rope = c_.rope;
      rope.SetDefault("heads", heads);
      return g_.Add(part + "_rope", "rope", {h}, std::move(rope));
    };
    const Value q = turned(name + ".q", c_.heads);
    const Value k = turned(name + ".k", c_.key_heads);
    const Value v = Dense(name + ".v_proj", x, c_.key_heads * c_.head_size, c_.query_bias);
    ops::Settings settings = {{"heads", c_.heads}, {"causal", true}, {"dropout", c_.dropout}};
    if (window > 0) settings.SetDefault("window", window);
    return Dense(name + ".o_proj", g_.Add(name, "attention", {q, k, v}, std::move(settings)),
                 c_.width, c_.output_bias);
  }

  Value Mlp(const std::string& name, Value x) {
    const Value gate = Dense(name + "gate_proj", x, c_.inner, c_.inner_bias);
    const Value up = Dense(name + "up_proj", x, c_.inner, c_.inner_bias);
    return Dense(name + "down_proj", g_.Add(name + "act", "swiglu", {gate, up}), c_.width,
                 c_.inner_bias);
  }

  Value Norm(const std::string& name, Value x, int64_t heads = 1) {
    return g_.Add(name, "rms_norm", {x}, {{"epsilon", c_.epsilon}, {"heads", heads}});
  }

  Value Dense(const std::string& name, Value x, int64_t units, bool bias) {
    return g_.Dense(name, x, {{"units", units}, {"transposed", true}, {"bias", bias}},
                    c_.deviation);
  }

  const LlamaConfig& c_;
  ModelBuilder g_;
};

absl::Status BuildFrom(const ModelConfig& config, const LlamaConfig& settings, Graph& graph) {
  RETURN_IF_ERROR(Within("model: config.json", config.status()));
  if (settings.heads % settings.key_heads != 0) {
    return Invalid(
        "model: config.json: num_key_value_heads: %d does not divide num_attention_heads, %d",
        settings.key_heads, settings.heads);
  }
  if (settings.head_size < 2 || settings.head_size > 256 || settings.head_size % 2 != 0)
    return Invalid("model: config.json: head_dim: must be even, and from 2 to 256, not %d",
                   settings.head_size);
  RETURN_IF_ERROR(SetTokenInput(settings.vocabulary, settings.positions, graph));
  return Llama(settings, graph).Build();
}

// Here null means none, and only a key that is missing has the default.
int64_t SlidingWindow(ModelConfig& config) {
  return config.IsNull("sliding_window") ? 0 : config.Count("sliding_window", 4096);
}

// A block has the window if `layer_types` says so, or without those, from block `first` on.
void SetWindows(ModelConfig& config, int64_t window, double first, std::vector<int64_t>& windows) {
  const std::vector<std::string> types = config.Choices(
      "layer_types", windows.size(), {"full_attention", "sliding_attention", "attention"});
  for (size_t block = 0; block < windows.size(); ++block) {
    const bool slides =
        types.empty() ? static_cast<double>(block) >= first : types[block] == "sliding_attention";
    windows[block] = slides ? window : 0;
  }
}

LlamaConfig QwenConfig(ModelConfig& config, const Graph& graph, int64_t head_size) {
  LlamaConfig settings(config, graph.job.model(), {151936, 22016, 32768, 32, head_size});
  if (config.Flag("use_sliding_window", false))
    SetWindows(config, SlidingWindow(config), config.Number("max_window_layers", 28),
               settings.windows);
  return settings;
}

absl::Status BuildLlama(ModelConfig& config, Graph& graph) {
  LlamaConfig settings(config, graph.job.model(), {32000, 11008, 2048, 0, 0});
  settings.query_bias = settings.output_bias = config.Flag("attention_bias", false);
  settings.inner_bias = config.Flag("mlp_bias", false);
  return BuildFrom(config, settings, graph);
}

absl::Status BuildMistral(ModelConfig& config, Graph& graph) {
  LlamaConfig settings(config, graph.job.model(), {32000, 14336, 131072, 8, 0});
  SetWindows(config, SlidingWindow(config), 0, settings.windows);
  return BuildFrom(config, settings, graph);
}

absl::Status BuildQwen2(ModelConfig& config, Graph& graph) {
  LlamaConfig settings = QwenConfig(config, graph, 0);
  settings.query_bias = true;
  return BuildFrom(config, settings, graph);
}

absl::Status BuildQwen3(ModelConfig& config, Graph& graph) {
  LlamaConfig settings = QwenConfig(config, graph, 128);
  settings.query_bias = settings.output_bias = config.Flag("attention_bias", false);
  settings.norms_heads = true;
  return BuildFrom(config, settings, graph);
}

// Early checkpoints hold RoPE's frequencies, and some the tied head.
std::string LlamaParameterFor(const std::string& tensor, const Graph& graph) {
  if (tensor.ends_with("rotary_emb.inv_freq")) return "";
  if (tensor == "lm_head.weight") return HeadOf(graph);
  return tensor.starts_with("model.") ? tensor : "model." + tensor;
}

}  // namespace

const Family kLlama = {"llama", BuildLlama, LlamaParameterFor};
const Family kMistral = {"mistral", BuildMistral, LlamaParameterFor};
const Family kQwen2 = {"qwen2", BuildQwen2, LlamaParameterFor};
const Family kQwen3 = {"qwen3", BuildQwen3, LlamaParameterFor};

}  // namespace samesum
