#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/simd/streamed_weights.h"
#include "ops/cases.h"
#include "ops/dense/kernels.h"
#include "ops/dense/shared_products.h"

namespace samesum::ops {
namespace {

// The weights of each input, divided by their norm.
class NormalizedState final : public LinearState {
 public:
  using LinearState::LinearState;

  absl::Status Allocate() {
    ASSIGN_OR_RETURN(unit_, device().Allocate(window().weight_size()));
    ASSIGN_OR_RETURN(norms_, device().Allocate(window().in_channels));
    return absl::OkStatus();
  }

  void DeriveParameters(std::span<float* const> parameters, Share share) override {
    const Range lines = share.Of(window().in_channels);
    const int64_t at = lines.begin * window().out_channels;
    Launch(device(), Normalize{lines.size(), window().out_channels, parameters[0] + at,
                               unit_.get() + at, norms_.get() + lines.begin});
  }

  void SetParameters(std::span<float* const> /*parameters*/, Share share) override {
    float* const unit = unit_.get();
    LinearState::SetParameters({&unit, 1}, share);
  }

  void FinishGradients(std::span<float* const> gradients, float divisor,
                       Share share) const override {
    const Range lines = share.Of(window().in_channels);
    const int64_t n = window().out_channels;
    // A few lines at a time, which stay in the cache between the two kernels.
    const int64_t at_once = std::max<int64_t>(device().working_set_bytes() / 64 / n, 1);
    for (int64_t line = lines.begin; line < lines.end; line += at_once) {
      const int64_t count = std::min(at_once, lines.end - line);
      device().Divide(count * n, divisor, gradients[0] + line * n);
      Launch(device(),
             NormalizeGradient{count, n, &unit_[line * n], &norms_[line], gradients[0] + line * n});
    }
  }

 private:
  DeviceArray unit_;
  DeviceArray norms_;
};

class StreamedState final : public OperatorState {
 public:
  StreamedState(simd::StreamedWeights weights, bool transposed)
      : weights_(std::move(weights)), transposed_(transposed) {}

  // The first thread to come does it all, while the others go on to the next layers.
  void SetParameters(std::span<float* const> parameters, Share share) override {
    if (arrivals_++ % share.count == 0) weights_.Set(parameters[0], transposed_);
  }

  void Forward(const Call& call) const {
    weights_.Multiply(call.output.lines(), call.inputs[0].floats(), BiasIn(call.parameters),
                      call.output.floats(), call.share);
  }

 private:
  simd::StreamedWeights weights_;
  const bool transposed_;
  std::atomic<int64_t> arrivals_ = 0;
};

// Weights that lie as [out, in] are those of the layer that goes the other way. So its input
// gradient is this one's output, and its output this one's input gradient.
class DenseOperator final : public LinearOperator {
 public:
  DenseOperator(Signature signature, const Window& window, bool normalized, bool transposed)
      : LinearOperator(std::move(signature), window),
        normalized_(normalized),
        transposed_(transposed) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage usage) const override {
    if (usage.decoding && device.tiles() != nullptr && !normalized_) {
      ASSIGN_OR_RETURN(auto weights,
                       simd::StreamedWeights::Create(*device.tiles(), window().in_channels,
                                                     window().out_channels));
      return std::make_unique<StreamedState>(std::move(weights), transposed_);
    }
    if (usage.shared && device.tiles() != nullptr && !normalized_) {
      return std::make_unique<SharedProducts>(*device.tiles(), window(), transposed_);
    }
    Window stored = window();
    if (transposed_) std::swap(stored.in_channels, stored.out_channels);
    ASSIGN_OR_RETURN(auto linear,
                     device.PrepareLinear(stored, usage.input_gradients || transposed_));
    if (!normalized_) return std::make_unique<LinearState>(device, stored, std::move(linear));
    auto state = std::make_unique<NormalizedState>(device, stored, std::move(linear));
    RETURN_IF_ERROR(state->Allocate());
    return state;
  }

  void Forward(const Call& call) const override {
    if (const SharedProducts* const shared = SharedIn(call)) return shared->Forward(call);
    if (const auto* const streamed = dynamic_cast<const StreamedState*>(call.state))
      return streamed->Forward(call);
    if (!transposed_) return LinearOperator::Forward(call);
    const Range mine = call.MyRows();
    if (mine.empty()) return;
    const View y = call.output.Rows(mine);
    LinearOf(call).InputGradient(mine.size(), call.inputs[0].Rows(mine).floats(), y.floats());
    if (const float* const bias = BiasIn(call.parameters))
      Launch(*call.device, AddBias{y.lines(), y.channels, bias, y.floats()});
  }

  void ParameterGradients(const Call& call) const override {
    if (const SharedProducts* const shared = SharedIn(call))
      return shared->ParameterGradients(call);
    float* const dw = call.parameter_gradients[0];
    if (!transposed_ && dw != nullptr) return LinearOperator::ParameterGradients(call);
    const View& dy = call.output_gradient;
    if (dw != nullptr) {
      LinearOf(call).ParameterGradients(call.rows(), call.grain, dy.floats(),
                                        call.inputs[0].floats(), call.share, dw, nullptr);
    }
    if (float* const db = BiasIn(call.parameter_gradients)) {
      Launch(*call.device, BiasGradient{dy.lines(), call.grain * dy.positions, dy.channels,
                                        call.MyValues(dy.channels), dy.floats(), db});
    }
  }

  void InputGradients(const Call& call) const override {
    if (const SharedProducts* const shared = SharedIn(call)) return shared->InputGradients(call);
    if (!transposed_) return LinearOperator::InputGradients(call);
    if (const Range mine = call.MyRows(); !mine.empty()) {
      LinearOf(call).Forward(mine.size(), call.output_gradient.Rows(mine).floats(), nullptr,
                             call.input_gradients[0].Rows(mine).floats());
    }
  }

  WideCall::Array Wide(const WideCall& call) const override {
    if (!normalized_ && !transposed_) return LinearOperator::Wide(call);
    const int64_t ins = window().in_channels;
    const int64_t outs = window().out_channels;
    WideCall::Array weights(ins * outs);
    for (int64_t in = 0; in < ins; ++in) {
      const std::span<double> line(&weights[in * outs], outs);
      for (int64_t out = 0; out < outs; ++out)
        line[out] = call.parameters[0][transposed_ ? out * ins + in : in * outs + out];
      const double norm =
          std::sqrt(std::inner_product(line.begin(), line.end(), line.begin(), 0.0));
      for (double& weight : line) weight /= normalized_ ? norm : 1;
    }
    WideCall plain = call;
    plain.parameters[0] = weights;
    return LinearOperator::Wide(plain);
  }

 private:
  static const SharedProducts* SharedIn(const Call& call) {
    return dynamic_cast<const SharedProducts*>(call.state);
  }

  const bool normalized_;
  const bool transposed_;
};

absl::StatusOr<OperatorPointer> MakeDense(const Request& request) {
  ASSIGN_OR_RETURN(const TensorType input, request.OneInput());
  ASSIGN_OR_RETURN(const int64_t units, request.Count("units"));
  const bool normalized = request.settings.Flag("normalize");
  const bool transposed = request.settings.Flag("transposed");
  if (transposed) request.settings.SetDefault("bias", false);
  if (transposed && normalized)
    return Invalid("%s.transposed: does not go with `normalize`", request.path);
  const Window window{{input.positions(), input.positions()}, {}, input.channels(), units};
  Shape output = input.shape;
  output.back() = units;
  const Shape weights =
      transposed ? Shape{units, input.channels()} : Shape{input.channels(), units};
  ASSIGN_OR_RETURN(Signature signature, LinearSignature(request, window, output, weights));
  signature.positionwise = true;
  signature.parameters[0].finished_by_operator = normalized;
  if (transposed) signature.deferral = Signature::Deferral::kNever;
  return std::make_shared<DenseOperator>(std::move(signature), window, normalized, transposed);
}

void TryNormalize(Trial& t) {
  const float* const x = t.In(2 * kLong);
  float* const unit = t.Out(2 * kLong);
  float* const norms = t.Out(2);
  Launch(t.device, Normalize{2, kLong, x, unit, norms});
  Launch(t.device, NormalizeGradient{2, kLong, unit, norms, t.Result(2 * kLong, t.In(2 * kLong))});
}

void TryBiasGradient(Trial& t) {
  Launch(t.device, BiasGradient{21, 4, kLong, {0, kLong}, t.In(21 * kLong), t.Out(kLong)});
}

// The products that threads share, which only a processor with vectors has apart.
void TrySharedProducts(Trial& t) {
  for (const bool transposed : {false, true}) {
    const Case one{{{{3, 260}}}, {{"units", 70}, {"transposed", transposed}}};
    const OperatorPointer op = *MakeCase(*FindDefinition("dense"), one);
    const absl::StatusOr<Results> results =
        RunOnce(*op, t.device, OperandsOf(*op, one, 0), {.shares = 2});
    if (!results.ok()) return t.Note(results.status());
    for (const auto* array :
         {&results->output, &results->input_gradients[0], &results->parameter_gradients[0]})
      t.Add(*array);
  }
}

// Those of decoding, with weights that fit in 16 bits and that do not.
void TryDecoding(Trial& t) {
  const Case one{{{{1, 260}}}, {{"units", 70}, {"transposed", true}, {"bias", true}}};
  const OperatorPointer op = *MakeCase(*FindDefinition("dense"), one);
  Operands operands = OperandsOf(*op, one, 0);
  operands.output_gradient.clear();
  for (const uint32_t kept : {0xFFFFFFFF, 0xFFFF0000}) {
    for (float& weight : operands.parameters[0])
      weight = std::bit_cast<float>(std::bit_cast<uint32_t>(weight) & kept);
    const absl::StatusOr<Results> results = RunOnce(*op, t.device, operands, {.decoding = true});
    if (!results.ok()) return t.Note(results.status());
    t.Add(results->output);
  }
}

}  // namespace

SAMESUM_OPERATORS(dense) {
  return {{.name = "dense",
           .make = MakeDense,
           .cases = {{{{{3, 21}}}, {{"units", 19}}},
                     {{{{37}}}, {{"units", 5}, {"normalize", true}}},
                     {{{{3, 21}}}, {{"units", 70}, {"transposed", true}}},
                     {{{{3, 21}}}, {{"units", 19}, {"transposed", true}, {"bias", true}}},
                     {{{{131, 270}}}, {{"units", 401}}, /*large=*/true},
                     {{{{3, 33}}}, {{"units", 1301}, {"transposed", true}}, /*large=*/true}},
           .known_answers = {{"normalize", TryNormalize, 0x2cb3c94e65947a3d},
                             {"bias gradient alone", TryBiasGradient, 0x79d44460397d4b8e},
                             {"dense in shares", TrySharedProducts, 0xb6759a674d93080f},
                             {"dense in decoding", TryDecoding, 0x372a974efe994423}}}};
}

}  // namespace samesum::ops
