#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "kernels/float_mode.h"
#include "ops/registry.h"
#include "ops/rope/kernels.h"

namespace samesum::ops {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

// theta^(-1 / n), by bisection, since libm's pow differs between systems.
double InverseRoot(double theta, int64_t n) {
  uint64_t bits = 0;
  for (int bit = 61; bit >= 0; --bit) {
    const uint64_t more = bits | uint64_t{1} << bit;
    double product = theta;
    for (int64_t i = 0; i < n; ++i) product *= std::bit_cast<double>(more);
    if (product <= 1) bits = more;
  }
  return std::bit_cast<double>(bits);
}

// Of each pair, in turns for each position.
std::vector<double> Frequencies(const Settings& settings, int64_t pairs) {
  const FloatMode mode;
  const double ratio = InverseRoot(settings.Number("theta"), pairs);
  const double low = settings.Number("low_freq_factor");
  const double high = settings.Number("high_freq_factor");
  std::vector<double> frequencies(pairs);
  double plain = 1 / kFullTurn;
  for (double& frequency : frequencies) {
    const double turns = settings.Number("original_positions") * plain;
    const double kept = turns > 0 ? std::clamp((turns - low) / (high - low), 0.0, 1.0) : 0;
    frequency = (1 - kept) * (plain / settings.Number("factor")) + kept * plain;
    plain *= ratio;
  }
  return frequencies;
}

struct RopeState final : OperatorState {
  DeviceArray steps;
};

class RopeOperator final : public Operator {
 public:
  RopeOperator(Signature signature, std::vector<double> frequencies)
      : Operator(std::move(signature)), frequencies_(std::move(frequencies)) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage /*usage*/) const override {
    auto state = std::make_unique<RopeState>();
    ASSIGN_OR_RETURN(state->steps, device.Allocate(2 * half()));
    device.Upload(2 * half(), state->steps.get(), [&](float* host) {
      for (int64_t i = 0; i < half(); ++i) {
        const auto step = static_cast<uint64_t>(frequencies_[i] * 0x1p64);
        std::memcpy(host + 2 * i, &step, sizeof step);
      }
    });
    return state;
  }

  void Forward(const Call& call) const override { Turn(call, 1, call.inputs[0], call.output); }
  void InputGradients(const Call& call) const override {
    Turn(call, -1, call.output_gradient, call.input_gradients[0]);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const TensorType& type = signature().output;
    const std::span<const double> x = call.inputs[0];
    WideCall::Array y(x.size());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t line = i / type.channels();
      const double begin = call.inputs.size() > 1 ? call.inputs[1][kTextBounds * line] : 0;
      const double angle = kFullTurn * frequencies_[i % half()] *
                           (static_cast<double>(line % type.positions()) - begin);
      const double partner = i / half() % 2 == 0 ? -x[i + half()] : x[i - half()];
      y[i] = x[i] * std::cos(angle) + partner * std::sin(angle);
    }
    return y;
  }

 private:
  int64_t half() const { return std::ssize(frequencies_); }

  void Turn(const Call& call, float direction, const View& x, const View& y) const {
    const float* const steps = static_cast<const RopeState*>(call.state)->steps.get();
    Launch(*call.device,
           Rope{call.share.Of(y.lines()), y.positions, y.channels / (2 * half()), half(), direction,
                reinterpret_cast<const uint64_t*>(steps),
                call.inputs.size() > 1 ? call.inputs[1].ints() : nullptr, x.floats(), y.floats()});
  }

  const std::vector<double> frequencies_;
};

absl::StatusOr<OperatorPointer> MakeRope(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType x, request.OneInputWithTexts());
  ASSIGN_OR_RETURN(const int64_t heads, request.Count("heads"));
  const int64_t pairs = x.channels() / (2 * heads);
  if (x.channels() % (2 * heads) != 0 || pairs > Rope::kMostPairs) {
    return Invalid(
        "%s.heads: %d must divide the %d channels into heads of an even size, at most %d",
        request.path, heads, x.channels(), 2 * Rope::kMostPairs);
  }
  Settings& settings = request.settings;
  settings.SetDefault("theta", 10000);
  settings.SetDefault("factor", 1);
  for (const char* const name : {"theta", "factor"}) {
    ASSIGN_OR_RETURN(const double value, request.PositiveFloat(name));
    if (value < 1) return Invalid("%s.%s: must be at least 1, not %g", request.path, name, value);
  }
  if (settings.Has("original_positions") || settings.Has("low_freq_factor") ||
      settings.Has("high_freq_factor")) {
    RETURN_IF_ERROR(request.Count("original_positions").status());
    ASSIGN_OR_RETURN(const double low, request.PositiveFloat("low_freq_factor"));
    ASSIGN_OR_RETURN(const double high, request.PositiveFloat("high_freq_factor"));
    if (high <= low)
      return Invalid("%s.high_freq_factor: must be above low_freq_factor", request.path);
  }
  return std::make_shared<RopeOperator>(Signature{.inputs = request.inputs,
                                                  .output = x,
                                                  .placing = Signature::Output::kOverInput,
                                                  .gradient = Signature::Gradient::kOverGradient},
                                        Frequencies(settings, pairs));
}

}  // namespace

SAMESUM_OPERATORS(rope) {
  return {{.name = "rope",
           .make = MakeRope,
           .cases = {{{{{7, 2 * 6}}, {{7, kTextBounds}, CaseInput::kTexts}},
                      {{"heads", 2},
                       {"theta", 30},
                       {"factor", 4},
                       {"original_positions", 20},
                       {"low_freq_factor", 0.5},
                       {"high_freq_factor", 2}}},
                     {{{{3, 38}}}, {{"heads", 1}, {"factor", 2}}},
                     {{{{2051, 4}}}, {{"heads", 1}}, /*large=*/true}},
           .known_answers = {{"rope", nullptr, 0xca9b23d8c978f58e}},
           .follows_texts = true}};
}

}  // namespace samesum::ops
