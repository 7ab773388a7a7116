#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "model/families/families.h"
#include "model/families/model_builder.h"

namespace samesum {
namespace {

struct Gpt2Config {
  // The defaults, and the second names, are those of transformers.
  Gpt2Config(ModelConfig& config, const v1::Model& model)
      : vocabulary(config.Count("vocab_size", 50257)),
        positions(config.Count("max_position_embeddings", config.Count("n_positions", 1024))),
        width(config.Count("hidden_size", config.Count("n_embd", 768))),
        inner(config.Count("n_inner", 4 * width)),
        blocks(config.Count("num_hidden_layers", config.Count("n_layer", 12, kMostBlocks),
                            kMostBlocks)),
        heads(config.Count("num_attention_heads", config.Count("n_head", 12))),
        activation(config.Choice("activation_function",
                                 {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast",
                                  "gelu_accurate", "gelu", "gelu_python", "relu"})),
        epsilon(config.Positive("layer_norm_epsilon", 1e-5)),
        deviation(InitialDeviation(config)),
        embedding_dropout(model.has_dropout() ? model.dropout() : config.Rate("embd_pdrop", 0.1)),
        attention_dropout(model.has_dropout() ? model.dropout() : config.Rate("attn_pdrop", 0.1)),
        residual_dropout(model.has_dropout() ? model.dropout() : config.Rate("resid_pdrop", 0.1)),
        scales_by_size(config.Flag("scale_attn_weights", true)),
        scales_by_depth(config.Flag("scale_attn_by_inverse_layer_idx", false)),
        tied(config.Flag("tie_word_embeddings", true)) {
    config.Refuse("add_cross_attention");
  }

  int64_t vocabulary, positions, width, inner, blocks, heads;
  std::string activation;
  double epsilon, deviation, embedding_dropout, attention_dropout, residual_dropout;
  bool scales_by_size, scales_by_depth, tied;
};

class Gpt2 {
 public:
  using Value = GraphBuilder::Value;

  Gpt2(Gpt2Config config, Graph& graph) : c_(std::move(config)), g_(graph) {}

  absl::Status Build() {
    const Value table =
        g_.Add("transformer.wte", "embedding", {GraphBuilder::kInput},
               {{"vocabulary", c_.vocabulary}, {"units", c_.width}, {"deviation", c_.deviation}});
    Value x = g_.Add("transformer.wpe", "positions", {table},
                     {{"count", c_.positions}, {"deviation", c_.deviation}});
    x = g_.Dropout("transformer.drop", x, c_.embedding_dropout);
    for (int64_t block = 0; block < c_.blocks; ++block) x = Block(block, x);
    return g_.FinishWithHead(Norm("transformer.ln_f", x),
                             c_.tied ? std::optional(table) : std::nullopt, c_.deviation);
  }

 private:
  Value Block(int64_t index, Value x) {
    const std::string name = absl::StrFormat("transformer.h.%d.", index);
    // The layers that write into the residual stream start smaller.
    const double residual = c_.deviation / std::sqrt(2 * static_cast<double>(c_.blocks));
    const double size = static_cast<double>(c_.width) / static_cast<double>(c_.heads);
    const double scale = (c_.scales_by_size ? 1 / std::sqrt(size) : 1) /
                         static_cast<double>(c_.scales_by_depth ? index + 1 : 1);

    Value h = Dense(name + "attn.c_attn", Norm(name + "ln_1", x), 3 * c_.width, c_.deviation);
    h = g_.Add(name + "attn", "attention", {h},
               {{"heads", c_.heads},
                {"causal", true},
                {"scale", scale},
                {"dropout", c_.attention_dropout}});
    h = Dense(name + "attn.c_proj", h, c_.width, residual);
    x = g_.Add(name + "attn.residual", "add",
               {x, g_.Dropout(name + "attn.resid_dropout", h, c_.residual_dropout)});

    h = Dense(name + "mlp.c_fc", Norm(name + "ln_2", x), c_.inner, c_.deviation);
    h = Dense(name + "mlp.c_proj", Activation(name + "mlp.act", h), c_.width, residual);
    return g_.Add(name + "mlp.residual", "add",
                  {x, g_.Dropout(name + "mlp.dropout", h, c_.residual_dropout)});
  }

  Value Norm(const std::string& name, Value x) {
    return g_.Add(name, "layer_norm", {x}, {{"epsilon", c_.epsilon}});
  }

  Value Dense(const std::string& name, Value x, int64_t units, double deviation) {
    return g_.Dense(name, x, {{"units", units}}, deviation);
  }

  Value Activation(const std::string& name, Value x) {
    if (c_.activation == "relu") return g_.Add(name, "relu", {x});
    const bool exact = c_.activation == "gelu" || c_.activation == "gelu_python";
    return g_.Add(name, "gelu", {x}, {{"approximate", exact ? "none" : "tanh"}});
  }

  const Gpt2Config c_;
  ModelBuilder g_;
};

absl::Status BuildGpt2(ModelConfig& config, Graph& graph) {
  const Gpt2Config settings(config, graph.job.model());
  RETURN_IF_ERROR(Within("model: config.json", config.status()));
  if (settings.width % settings.heads != 0)
    return Invalid("model: config.json: n_head: %d does not divide n_embd, %d", settings.heads,
                   settings.width);
  RETURN_IF_ERROR(SetTokenInput(settings.vocabulary, settings.positions, graph));
  return Gpt2(settings, graph).Build();
}

// The first checkpoints have no prefix, and hold each block's causal mask. Some hold the tied head.
std::string Gpt2ParameterFor(const std::string& tensor, const Graph& graph) {
  if (tensor.ends_with(".attn.bias") || tensor.ends_with(".attn.masked_bias")) return "";
  if (tensor == "lm_head.weight") return HeadOf(graph);
  return tensor.starts_with("transformer.") ? tensor : "transformer." + tensor;
}

}  // namespace

const Family kGpt2 = {"gpt2", BuildGpt2, Gpt2ParameterFor};

}  // namespace samesum
