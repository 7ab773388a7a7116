// The ways to describe a model. Each fills in the nodes, the parameters and the loss of a graph
// that has its job.

#ifndef SAMESUM_MODEL_FAMILIES_FAMILIES_H_
#define SAMESUM_MODEL_FAMILIES_FAMILIES_H_

#include <cstdint>
#include <string>

#include "formats/arrays/safetensors.h"
#include "formats/hub/model_config.h"
#include "model/graph/graph.h"

namespace samesum {

// From the job's `input_shape`, `layers` and `loss`.
absl::Status BuildLayers(Graph& graph);

// From the job's `model`, by its config's `model_type`.
absl::Status BuildModel(Graph& graph);

// What the families of `model` have in common.
struct Family {
  const char* model_type;
  // Adds the nodes, which end with the logits. The input is there, but for its length.
  absl::Status (*build)(ModelConfig& config, Graph& graph);
  // The parameter's name for a tensor in a checkpoint of transformers, or "" for one that is
  // unused.
  std::string (*parameter_for)(const std::string& tensor, const Graph& graph);
};
extern const Family kGpt2, kLlama, kMistral, kQwen2, kQwen3;

inline constexpr int64_t kMostBlocks = 256;

// The name of the tensor that gives the logits, which may be the embedding.
const std::string& HeadOf(const Graph& graph);

// For a family: that of its initial weights.
double InitialDeviation(ModelConfig& config);

// For a family: makes the input `sequence_length` tokens, of a model with these limits.
absl::Status SetTokenInput(int64_t vocabulary, int64_t positions, Graph& graph);

// The tensors of a pretrained folder under the names of the graph's parameters, less those that
// transformers would ignore too.
absl::StatusOr<Tensors> ParametersAmong(const Graph& graph, const TensorsOrErrors& tensors);

}  // namespace samesum

#endif  // SAMESUM_MODEL_FAMILIES_FAMILIES_H_
