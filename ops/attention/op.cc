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
#include "ops/cases.h"
#include "ops/registry.h"

namespace samesum::ops {
namespace {

struct AttentionSettings {
  int64_t heads;
  int64_t group;
  bool causal;
  int64_t window;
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

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage /*usage*/) const override {
    if (device.target() != Target::kCuda || signature().output.positions() <= Heads::kLongestOnGpu)
      return nullptr;
    return Invalid("attention: on a GPU, a row has at most %d positions", Heads::kLongestOnGpu);
  }

  void Remember(const Call& call) const override {
    Launch(*call.device, AddToCache{CacheOf(call), PartOf(call.inputs, 1).As<const float>(),
                                    PartOf(call.inputs, 2).As<const float>()});
  }

  void Forward(const Call& call) const override {
    const Heads heads = HeadsOf(call, /*together=*/1);
    if (call.past.memory == nullptr) return Launch(*call.device, Attention{heads});
    Launch(*call.device, CachedAttention{CacheOf(call), heads.group, heads.window,
                                         heads.scale_in_base_two, heads.q, heads.y, heads.tiles});
  }

  void InputGradients(const Call& call) const override {
    const auto gradient = [&](int part) { return PartOf(call.input_gradients, part).As<float>(); };
    LaunchWhole(*call.device,
                {HeadsOf(call, settings_.group), call.output_gradient.As<const float>(),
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
        if (settings_.packed) return &call.inputs[0][(3 * at + part) * width + i % width];
        return &call.inputs[part][(at * width + i % width) / size /
                                  (part > 0 ? settings_.group : 1) * size];
      };
      const auto bound = [&](int side) {
        return static_cast<int64_t>(call.inputs.back()[kTextBounds * line + side]);
      };
      const Range text = settings_.has_texts ? Range{bound(0), bound(1)} : Range{0, length};
      const int64_t first = std::max(text.begin, query + 1 - settings_.window);
      WideCall::Array scores;
      for (int64_t key = first; key < text.end && (!settings_.causal || key <= query); ++key) {
        scores.push_back(settings_.scale *
                         std::inner_product(of(0, query), of(0, query) + size, of(1, key), 0.0));
      }
      const double largest = scores.empty() ? 0 : std::ranges::max(scores);
      double sum = 0;
      for (double& score : scores) sum += score = std::exp(score - largest);
      for (int64_t key = first; key < first + std::ssize(scores); ++key) {
        const double kept =
            dropout.rate > 0
                ? dropout(1, draws.At(row, query * settings_.heads + i % width / size, key))
                : 1;
        for (int64_t d = 0; d < size; ++d)
          y[i + d] += kept * scores[key - first] / sum * of(2, key)[d];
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

  Cache CacheOf(const Call& call) const {
    const int64_t key_heads = settings_.heads / settings_.group;
    return {call.share.Of(call.rows() * key_heads),
            call.rows(),
            key_heads,
            call.output.channels / settings_.heads,
            call.inputs.back().ints(),
            call.past.slots,
            call.past.memory};
  }

  // A share has whole runs of so many heads.
  Heads HeadsOf(const Call& call, int64_t together) const {
    const Range runs = call.share.Of(call.rows() * settings_.heads / together);
    const auto input = [&](int part) { return PartOf(call.inputs, part).As<const float>(); };
    return {.tasks = {runs.begin * together, runs.end * together},
            .length = call.output.positions,
            .heads = settings_.heads,
            .group = settings_.group,
            .size = call.output.channels / settings_.heads,
            .causal = settings_.causal,
            .window = settings_.window,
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
    return x.element != Element::kFloat32 || x.positions() != output.positions();
  };
  if ((packed ? output.channels() % 3 != 0
              : values.size() != 3 || values[1].shape != values[2].shape) ||
      std::ranges::any_of(values, differs) || output.shape.size() < 2) {
    return Invalid(
        "%s: takes queries, keys and values of [positions, channels]: as three inputs, or side by "
        "side in the last axis of one. It has %d, of which the first is %s",
        request.path, values.size(), ShapeText(output.shape));
  }
  if (packed) output.shape.back() /= 3;
  ASSIGN_OR_RETURN(const int64_t heads, request.Count("heads"));
  const int64_t size = output.channels() / heads;
  if (output.channels() % heads != 0 || size > Heads::kMostSize) {
    return Invalid("%s.heads: %d must divide the %d channels into heads of at most %d",
                   request.path, heads, output.channels(), Heads::kMostSize);
  }
  const int64_t key_channels = packed ? output.channels() : values[1].channels();
  if (key_channels % size != 0 || output.channels() % key_channels != 0) {
    return Invalid(
        "%s: the keys' %d channels must be heads of %d, whose number divides the queries' %d",
        request.path, key_channels, size, heads);
  }
  const bool causal = request.settings.Flag("causal");
  int64_t window = INT32_MAX;
  if (request.settings.Has("window")) {
    ASSIGN_OR_RETURN(window, request.Count("window"));
    if (!causal) return Invalid("%s.window: goes with `causal`", request.path);
  }
  request.settings.SetDefault("scale", 1 / std::sqrt(static_cast<double>(size)));
  request.settings.SetDefault("dropout", 0);
  ASSIGN_OR_RETURN(const double scale, request.PositiveFloat("scale"));
  ASSIGN_OR_RETURN(const double dropout, request.Rate("dropout"));
  return std::make_shared<AttentionOperator>(
      Signature{.inputs = request.inputs,
                .output = output,
                .saved = int64_t{sizeof(SavedSoftmax) / sizeof(float)} * heads * output.positions(),
                .remembered = 2 * key_channels,
                .needs_inputs = true,
                .needs_output = true,
                .saturates = true},
      AttentionSettings{heads, output.channels() / key_channels, causal, window, scale, dropout,
                        SeedFor(request.seed, request.name), packed, request.HasTexts()});
}

// Five tokens of one text.
void TryCache(Trial& t) {
  const Case one{{{{1, 4 * 5}}, {{1, 2 * 5}}, {{1, 2 * 5}}, {{1, kTextBounds}, CaseInput::kTexts}},
                 {{"heads", 4}, {"causal", true}, {"window", 3}}};
  const OperatorPointer op = *MakeCase(*FindDefinition("attention"), one);
  Operands operands = OperandsOf(*op, one, 0);
  operands.output_gradient.clear();
  const absl::StatusOr<Results> results = RunOnce(*op, t.device, operands, {.decoding = true});
  results.ok() ? t.Add(results->output) : t.Note(results.status());
}

}  // namespace

SAMESUM_OPERATORS(attention) {
  return {
      {.name = "attention",
       .make = MakeAttention,
       .cases = {{{{{3, 3 * 2 * 5}}, {{3, kTextBounds}, CaseInput::kTexts}},
                  {{"heads", 2}, {"causal", true}, {"dropout", 0.25}}},
                 {{{{2, 17}}, {{2, 17}}, {{2, 17}}}, {{"heads", 1}}},
                 {{{{4, 4 * 3}}, {{4, 2 * 3}}, {{4, 2 * 3}}, {{4, kTextBounds}, CaseInput::kTexts}},
                  {{"heads", 4}, {"causal", true}, {"window", 2}}},
                 {{{{790, 2 * 2}}, {{790, 2}}, {{790, 2}}, {{790, kTextBounds}, CaseInput::kTexts}},
                  {{"heads", 2}, {"causal", true}, {"window", 270}},
                  /*large=*/true},
                 {{{{530, 3 * 3}}, {{530, kTextBounds}, CaseInput::kTexts}},
                  {{"heads", 1}, {"causal", true}},
                  /*large=*/true},
                 {{{{259, 3 * 2}}, {{259, kTextBounds}, CaseInput::kTexts}},
                  {{"heads", 1}, {"dropout", 0.1}},
                  /*large=*/true},
                 {{{{70, 3 * 70}}}, {{"heads", 1}, {"causal", true}}, /*large=*/true}},
       .known_answers = {{"attention", nullptr, 0xc8b04758e55ecbd3},
                         {"attention on a cache", TryCache, 0xff641c54a304c8b6}},
       .follows_texts = true}};
}

}  // namespace samesum::ops
