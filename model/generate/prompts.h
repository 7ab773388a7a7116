#ifndef SAMESUM_MODEL_GENERATE_PROMPTS_H_
#define SAMESUM_MODEL_GENERATE_PROMPTS_H_

#include "formats/tensor.h"
#include "model/graph/graph.h"
#include "samesum/v1/coordinator.pb.h"

namespace samesum {

// Fills a row after its prompt, and after the end of its text.
inline constexpr int32_t kNoToken = -1;

// Rows that are decoded together, unless another number is asked for.
inline constexpr int kDefaultPromptsAtOnce = 32;

// An error starts with the setting's name.
absl::Status CheckGenerateSettings(const Graph& graph, const v1::GenerateSettings& settings);

// Returns them as I32 of [rows, length]. Each must leave room for `new_tokens` in the model.
absl::StatusOr<Tensor> CheckPrompts(const Graph& graph, const Tensor& prompts, int64_t new_tokens);

}  // namespace samesum

#endif  // SAMESUM_MODEL_GENERATE_PROMPTS_H_
