#include "model/data/tokens.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "ops/tokens.h"

namespace samesum {
namespace {

// The first element that is not a whole number from 0 to below `limit`, and its value.
std::optional<std::pair<int64_t, float>> FirstOutside(const Tensor& tokens, int64_t limit,
                                                      bool may_be_uncounted) {
  std::array<float, 4096> block{};
  for (int64_t at = 0, size = tokens.size(); at < size; at += std::ssize(block)) {
    const std::span<float> values = std::span(block).first(std::min(std::ssize(block), size - at));
    tokens.ReadFloats(at, values);
    const auto bad =
        std::ranges::find_if_not(values, [&, end = static_cast<float>(limit)](float x) {
          return (x >= 0 && x < end && x == static_cast<float>(static_cast<int32_t>(x))) ||
                 (may_be_uncounted && x == ops::kNotCounted);
        });
    if (bad != values.end()) return std::pair(at + (bad - values.begin()), *bad);
  }
  return std::nullopt;
}

// One row of a tensor, and then `filler` up to the end of `out`.
void ReadPadded(const Tensor& tensor, int64_t row, float filler, std::span<float> out) {
  const int64_t length = tensor.size() / tensor.shape[0];
  tensor.ReadFloats(row * length, out.first(length));
  std::ranges::fill(out.subspan(length), filler);
}

// The number of each position's text.
std::span<const float> SegmentsOf(const Examples& examples, int64_t row, int64_t length) {
  thread_local std::vector<float> numbers;
  numbers.assign(length, 0);
  if (examples.segments) {
    ReadPadded(*examples.segments, row, 0, numbers);
  } else {
    std::fill_n(numbers.begin(), std::min(examples.inputs.size() / examples.rows(), length), 1.0F);
  }
  return numbers;
}

void WriteBounds(std::span<const float> segments, float* out) {
  for (int32_t begin = 0, end = 0; begin < std::ssize(segments); begin = end) {
    while (++end < std::ssize(segments) && segments[begin] != 0 && segments[end] == segments[begin])
      continue;
    for (int32_t at = begin; at < end; ++at) {
      *out++ = std::bit_cast<float>(begin);
      *out++ = std::bit_cast<float>(segments[begin] != 0 ? end : begin);
    }
  }
}

absl::Status CheckKeepsTextsApart(const Graph& graph, const char* remedy) {
  const Node* const mixer = graph.FirstThatMixesTexts();
  if (mixer == nullptr) return absl::OkStatus();
  return Invalid("layer %s would mix padding and other texts into a text's result, so %s",
                 Quoted(mixer->name), remedy);
}

}  // namespace

absl::Status CheckTokens(const Graph& graph, Side side, const Tensor& tokens) {
  const bool targets = side == Side::kTargets;
  const int64_t wanted = RowSize(graph, side);
  const int64_t length = tokens.size() / tokens.shape[0];
  if (tokens.shape.size() != 2 || length < (graph.pads_rows() ? 1 : wanted) || length > wanted) {
    return Invalid(
        "the shape is %s, but must be [rows, tokens], with %s%d tokens in a row, as %s says",
        ShapeText(tokens.shape), graph.pads_rows() ? "at most " : "", wanted,
        graph.job.has_model() ? "model.sequence_length" : "input_shape");
  }
  if (length < wanted) RETURN_IF_ERROR(CheckKeepsTextsApart(graph, "each row must be full"));
  const int64_t vocabulary = targets ? graph.output().channels() : graph.vocabulary;
  const auto outside = FirstOutside(tokens, vocabulary, targets);
  if (!outside) return absl::OkStatus();
  return Invalid("row %d has the token %.9g at position %d, but the vocabulary is 0 to %d%s",
                 outside->first / length, outside->second, outside->first % length, vocabulary - 1,
                 targets ? ", and -100 for a target that is not counted" : "");
}

absl::Status AddSegments(const Graph& graph, const Tensor& segments, Examples& examples) {
  RETURN_IF_ERROR(CheckKeepsTextsApart(graph, "this model takes no segments"));
  if (segments.shape != examples.inputs.shape) {
    return Invalid("the shape is %s, but that of the inputs is %s", ShapeText(segments.shape),
                   ShapeText(examples.inputs.shape));
  }
  const int64_t length = segments.shape[1];
  if (const auto outside = FirstOutside(segments, 1 << 24, false)) {
    return Invalid(
        "row %d has %.9g at position %d; number the texts from 1, below 2^24, with 0 for padding",
        outside->first / length, outside->second, outside->first % length);
  }
  std::vector<float> row(length);
  std::set<float> begun;
  for (int64_t i = 0; i < examples.rows(); ++i, begun.clear()) {
    segments.ReadFloats(i * length, row);
    for (int64_t at = 0; at < length; ++at) {
      if (row[at] == 0 || (at > 0 && row[at] == row[at - 1]) || begun.insert(row[at]).second)
        continue;
      return Invalid(
          "in row %d, text %.0f goes on at position %d after a gap; a text's tokens must lie side "
          "by side",
          i, row[at], at);
    }
  }
  examples.segments = segments;
  return absl::OkStatus();
}

absl::Status AddTokenWeights(const Tensor& weights, Examples& examples) {
  if (weights.shape != examples.targets->shape) {
    return Invalid("the shape is %s, but that of the targets is %s", ShapeText(weights.shape),
                   ShapeText(examples.targets->shape));
  }
  const std::vector<float> values = weights.ToFloats();
  const auto bad = std::ranges::find_if_not(values, [](float x) { return std::isfinite(x); });
  if (const int64_t at = bad - values.begin(); bad != values.end()) {
    return Invalid("row %d has %g at position %d; each must be finite in float32",
                   at / weights.shape[1], *bad, at % weights.shape[1]);
  }
  examples.token_weights = weights;
  return absl::OkStatus();
}

absl::StatusOr<Examples> CutIntoRows(const Graph& graph, const Tensor& stream) {
  const int64_t length = graph.input().size();
  const int64_t size = stream.size();
  if (std::ranges::count_if(stream.shape, [](int64_t axis) { return axis > 1; }) > 1) {
    return Invalid("the shape is %s, but must be one stream; give rows as `inputs` and `targets`",
                   ShapeText(stream.shape));
  }
  if (size <= length)
    return Invalid("there are %d tokens, but a row of %d needs one more than that", size, length);
  const int64_t vocabulary = std::min(graph.vocabulary, graph.output().channels());
  if (const auto outside = FirstOutside(stream, vocabulary, false)) {
    return Invalid("token number %d is %.9g, but the vocabulary is 0 to %d", outside->first,
                   outside->second, vocabulary - 1);
  }
  const int64_t rows = (size - 1) / length;
  const auto from = [&](int64_t first) {
    return Tensor{
        stream.dtype,
        {rows, length},
        Tensor{stream.dtype, {size}, stream.bytes}.Rows({first, first + rows * length}).bytes};
  };
  return Examples{from(0), from(1)};
}

void GatherTokens(const Graph& graph, const Batch& batch, Side side, Range rows, float* out) {
  const Examples& examples = *batch.examples;
  const int64_t size = RowSize(graph, side);
  const bool targets = side == Side::kTargets;
  const auto limit = static_cast<float>(targets ? graph.output().channels() : graph.vocabulary);
  const int32_t none = targets ? ops::kNotCounted : 0;
  for (int64_t i = rows.begin; i < rows.end; ++i, out += size) {
    const int64_t row = batch.RowOfData(i);
    if (side == Side::kTexts) {
      WriteBounds(SegmentsOf(examples, row, graph.input().size()), out);
      continue;
    }
    ReadPadded(targets ? *examples.targets : examples.inputs, row, -1, {out, out + size});
    const std::span<const float> segments =
        targets && graph.pads_rows() ? SegmentsOf(examples, row, size) : std::span<const float>();
    for (int64_t at = 0; at < size; ++at) {
      // A mapped file may have changed since its check. The step then fails, but kernels index
      // first.
      const bool usable =
          out[at] >= 0 && out[at] < limit && (segments.empty() || segments[at] != 0);
      out[at] = std::bit_cast<float>(usable ? static_cast<int32_t>(out[at]) : none);
    }
  }
}

void GatherTokenWeights(const Graph& graph, const Batch& batch, Range rows, float* out) {
  std::vector<float> weights(graph.target_size());
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    ReadPadded(*batch.examples->token_weights, batch.RowOfData(row), 1, weights);
    GatherTokens(graph, batch, Side::kTargets, {row, row + 1}, out);
    for (const float weight : weights) {
      *out = std::bit_cast<int32_t>(*out) == ops::kNotCounted ? 1 : weight;
      ++out;
    }
  }
}

int64_t CountTokens(const Graph& graph, const Batch& batch) {
  thread_local std::vector<float> targets;
  targets.resize(graph.target_size());
  int64_t count = 0;
  for (int64_t row = 0; row < batch.rows(); ++row) {
    GatherTokens(graph, batch, Side::kTargets, {row, row + 1}, targets.data());
    count += std::ranges::count_if(
        targets, [](float bits) { return std::bit_cast<int32_t>(bits) != ops::kNotCounted; });
  }
  return count;
}

}  // namespace samesum
