// Examples that are tokens. They stay in the type that they came in, and in their file.

#ifndef SAMESUM_MODEL_DATA_TOKENS_H_
#define SAMESUM_MODEL_DATA_TOKENS_H_

#include <cstdint>

#include "model/data/examples.h"

namespace samesum {

// `tokens` must be rows of inputs or of targets, and all in the vocabulary.
absl::Status CheckTokens(const Graph& graph, Side side, const Tensor& tokens);

// Checks them first.
absl::Status AddSegments(const Graph& graph, const Tensor& segments, Examples& examples);
absl::Status AddTokenWeights(const Tensor& weights, Examples& examples);

// Row r is the tokens from r T to r T + T, of which it predicts all but the first. No token is
// copied.
absl::StatusOr<Examples> CutIntoRows(const Graph& graph, const Tensor& stream);

// See Batch::Gather. A short row is filled with padding, whose targets are not counted.
void GatherTokens(const Graph& graph, const Batch& batch, Side side, Range rows, float* out);

// A target that is not counted gets 1, so that its loss and its derivative stay +0.
void GatherTokenWeights(const Graph& graph, const Batch& batch, Range rows, float* out);

int64_t CountTokens(const Graph& graph, const Batch& batch);

}  // namespace samesum

#endif  // SAMESUM_MODEL_DATA_TOKENS_H_
