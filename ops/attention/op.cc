#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numbers>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/random.h"
#include "ops/attention/kernels.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

struct AttentionSettings {
  int64_t heads;
  bool causal;
  double scale;
  double dropout;
  uint64_t seed;
  // Whether one input has the queries, the keys and the values, side by side.
  bool packed;
  bool has_texts;
};

class AttentionOperator final : public Operator {
 public:
  AttentionOperator(Signature signature, const AttentionSettings& settings)
      : Operator(std::move(signature)), settings_(settings) {}

  void Forward(const Call& call) const override { Launch(*call.device, Attention{HeadsOf(call)}); }

  void InputGradients(const Call& call) const override {
    const auto gradient = [&](int part) { return PartOf(call.input_gradients, part).As<float>(); };
    Launch(*call.device, AttentionGradient{HeadsOf(call), call.output_gradient.As<const float>(),
                                           gradient(0), gradient(1), gradient(2)});
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const int64_t length = signature().output.positions();
    const int64_t width = signature().output.channels();
    const int64_t size = width / settings_.heads;
    const NamedDraws draws{settings_.seed, static_cast<uint32_t>(call.step), call.first_row};
    const DropoutRule dropout = DropoutRule::Of(call.step > 0 ? settings_.dropout : 0);
    WideCall::Array y(call.rows * length * width);
    for (int64_t i = 0; i < std::ssize(y); i += size) {
      const int64_t line = i / width;
      const int64_t row = line / length;
      const int64_t query = line % length;
      const auto of = [&](int part, int64_t position) {
        const int64_t at = row * length + position;
        return &call.inputs[settings_.packed ? 0 : part]
                           [(settings_.packed ? 3 * at + part : at) * width + i % width];
      };
      const auto bound = [&](int side) {
        return static_cast<int64_t>(call.inputs.back()[kTextBounds * line + side]);
      };
      const Range text = settings_.has_texts ? Range{bound(0), bound(1)} : Range{0, length};
      WideCall::Array scores;
      for (int64_t key = text.begin; key < text.end && (!settings_.causal || key <= query); ++key) {
        scores.push_back(settings_.scale *
                         std::inner_product(of(0, query), of(0, query) + size, of(1, key), 0.0));
      }
      const double largest = scores.empty() ? 0 : std::ranges::max(scores);
      double sum = 0;
      for (double& score : scores) sum += score = std::exp(score - largest);
      for (int64_t key = text.begin; key < text.begin + std::ssize(scores); ++key) {
        const double kept =
            dropout.rate > 0
                ? dropout(1, draws.At(row, query * settings_.heads + i % width / size, key))
                : 1;
        for (int64_t d = 0; d < size; ++d)
          y[i + d] += kept * scores[key - text.begin] / sum * of(2, key)[d];
      }
    }
    return y;
  }

 private:
  // The queries, the keys or the values, among the inputs or their gradients.
  View PartOf(std::span<const View> views, int part) const {
    const int64_t width = signature().output.channels();
    return settings_.packed ? views[0].Channels({part * width, (part + 1) * width}) : views[part];
  }

  Heads HeadsOf(const Call& call) const {
    const auto input = [&](int part) { return PartOf(call.inputs, part).As<const float>(); };
    return {.tasks = call.share.Of(call.rows() * settings_.heads),
            .length = call.output.positions,
            .heads = settings_.heads,
            .size = call.output.channels / settings_.heads,
            .causal = settings_.causal,
            .scale = static_cast<float>(settings_.scale),
            .scale_in_base_two = static_cast<float>(settings_.scale * std::numbers::log2e),
            .dropout = DropoutRule::Of(call.training() ? settings_.dropout : 0),
            .draws = {settings_.seed, static_cast<uint32_t>(call.step), call.first_row},
            .texts = settings_.has_texts ? call.inputs.back().ints() : nullptr,
            .q = input(0),
            .k = input(1),
            .v = input(2),
            .y = call.output.As<float>(),
            .saved = reinterpret_cast<SavedSoftmax*>(call.saved),
            .tiles = call.device->tiles()};
  }

  const AttentionSettings settings_;
};

absl::StatusOr<OperatorPointer> MakeAttention(const Request& request) {
  const auto values =
      std::span(request.inputs).first(request.inputs.size() - (request.HasTexts() ? 1 : 0));
  TensorType output = values[0];
  const bool packed = values.size() == 1;
  const auto differs = [&](const TensorType& x) {
    return x.shape != output.shape || x.element != Element::kFloat32;
  };
  if ((packed ? output.channels() % 3 != 0 : values.size() != 3) ||
      std::ranges::any_of(values, differs) || output.shape.size() < 2) {
    return Invalid(
        "%s: takes queries, keys and values of [positions, channels]: as three inputs of one "
        "shape, or side by side in the last axis of one. It has %d, of which the first is %s",
        request.path, values.size(), ShapeText(output.shape));
  }
  if (packed) output.shape.back() /= 3;
  ASSIGN_OR_RETURN(const int64_t heads, request.Count("heads"));
  const int64_t size = output.channels() / heads;
  if (output.channels() % heads != 0 || size > Heads::kMostSize) {
    return Invalid("%s.heads: %d must divide the %d channels into heads of at most %d",
                   request.path, heads, output.channels(), Heads::kMostSize);
  }
  request.settings.SetDefault("scale", 1 / std::sqrt(static_cast<double>(size)));
  request.settings.SetDefault("dropout", 0);
  ASSIGN_OR_RETURN(const double scale, request.PositiveFloat("scale"));
  ASSIGN_OR_RETURN(const double dropout, request.Rate("dropout"));
  return std::make_shared<AttentionOperator>(
      Signature{.inputs = request.inputs,
                .output = output,
                .saved = 2 * heads * output.positions(),
                .needs_inputs = true,
                .needs_output = true,
                .saturates = true},
      AttentionSettings{heads, request.settings.Flag("causal"), scale, dropout,
                        SeedFor(request.seed, request.name), packed, request.HasTexts()});
}

}  // namespace

SAMESUM_OPERATORS(attention) {
  return {{.name = "attention",
           .make = MakeAttention,
           .cases = {{{{{3, 3 * 2 * 5}}, {{3, kTextBounds}, CaseInput::kTexts}},
                      {{"heads", 2}, {"causal", true}, {"dropout", 0.25}}},
                     {{{{2, 17}}, {{2, 17}}, {{2, 17}}}, {{"heads", 1}}},
                     {{{{530, 3 * 3}}, {{530, kTextBounds}, CaseInput::kTexts}},
                      {{"heads", 1}, {"causal", true}},
                      /*large=*/true},
                     {{{{259, 3 * 2}}, {{259, kTextBounds}, CaseInput::kTexts}},
                      {{"heads", 1}, {"dropout", 0.1}},
                      /*large=*/true},
                     {{{{70, 3 * 70}}}, {{"heads", 1}, {"causal", true}}, /*large=*/true}},
           .known_answers = {{"attention", nullptr, 0x6b0bf597d7e73d2a}},
           .follows_texts = true}};
}

}  // namespace samesum::ops
