#include "model/generate/prompts.h"

#include <algorithm>
#include <cmath>

namespace samesum {

absl::Status CheckGenerateSettings(const Graph& graph, const v1::GenerateSettings& settings) {
  if (!graph.job.has_model())
    return Invalid("model: is missing; a job of `layers` generates no text");
  if (settings.tokens() < 1)
    return Invalid("tokens: must be at least 1, not %d", settings.tokens());
  const double temperature = settings.temperature();
  if (temperature != 0 && !(temperature >= 1e-30 && temperature <= 1e30))
    return Invalid("temperature: must be 0, or from 1e-30 to 1e30, not %g", temperature);
  if (settings.top_k() < 0)
    return Invalid("top_k: must not be negative, but is %d", settings.top_k());
  if (settings.has_top_p() && !(settings.top_p() > 0 && settings.top_p() <= 1))
    return Invalid("top_p: must be above 0 and at most 1, not %g", settings.top_p());
  return absl::OkStatus();
}

absl::StatusOr<Tensor> CheckPrompts(const Graph& graph, const Tensor& prompts, int64_t new_tokens) {
  if (prompts.shape.empty() || prompts.shape.size() > 2 || prompts.size() == 0) {
    return Invalid("the shape is %s, but must be [rows, length], and not empty",
                   ShapeText(prompts.shape));
  }
  const int64_t width = prompts.shape.back();
  const int64_t rows = prompts.size() / width;
  std::vector<int32_t> tokens;
  std::vector<float> values(width);
  for (int64_t row = 0; row < rows; ++row) {
    prompts.ReadFloats(row * width, values);
    const int64_t length = std::ranges::find(values, kNoToken) - values.begin();
    for (int64_t at = 0; at < width; ++at) {
      const float x = values[at];
      if (at > length && x != kNoToken) {
        return Invalid("row %d goes on at position %d after a -1; pad on the right", row, at);
      }
      if (at < length &&
          !(x >= 0 && x < static_cast<float>(graph.vocabulary) && x == std::trunc(x))) {
        return Invalid("row %d has the token %.9g at position %d, but the vocabulary is 0 to %d",
                       row, x, at, graph.vocabulary - 1);
      }
      tokens.push_back(static_cast<int32_t>(x));
    }
    if (length == 0) return Invalid("row %d is empty; a prompt has at least one token", row);
    if (length + new_tokens > graph.positions) {
      return Invalid(
          "row %d is too long: its %d tokens and %d new ones pass the model's %d positions", row,
          length, new_tokens, graph.positions);
    }
  }
  return Tensor{v1::I32, {rows, width}, Bytes::Own(std::move(tokens))};
}

}  // namespace samesum
