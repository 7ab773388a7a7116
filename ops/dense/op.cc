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
#include "ops/linear_operator.h"

namespace samesum::ops {
namespace {

// The weights of each input, divided by their norm.
class NormalizedState final : public ProductState {
 public:
  NormalizedState(const Device& device, const Window& window,
                  std::unique_ptr<ProductState> products)
      : device_(device), window_(window), products_(std::move(products)) {}

  absl::Status Allocate() {
    ASSIGN_OR_RETURN(unit_, device_.Allocate(window_.weight_size()));
    ASSIGN_OR_RETURN(norms_, device_.Allocate(window_.in_channels));
    return absl::OkStatus();
  }

  void DeriveParameters(std::span<float* const> parameters, Share share) override {
    const Range lines = share.Of(window_.in_channels);
    const int64_t at = lines.begin * window_.out_channels;
    Launch(device_, Normalize{lines.size(), window_.out_channels, parameters[0] + at,
                              unit_.get() + at, norms_.get() + lines.begin});
  }

  void SetParameters(std::span<float* const> /*parameters*/, Share share) override {
    float* const unit = unit_.get();
    products_->SetParameters({&unit, 1}, share);
  }

  std::unique_ptr<KeptRows> NewKeptRows() const override { return products_->NewKeptRows(); }
  void Forward(const Call& call) const override { products_->Forward(call); }
  void ParameterGradients(const Call& call) const override { products_->ParameterGradients(call); }
  void InputGradients(const Call& call) const override { products_->InputGradients(call); }

  void FinishGradients(std::span<float* const> gradients, float divisor,
                       Share share) const override {
    const Range lines = share.Of(window_.in_channels);
    const int64_t n = window_.out_channels;
    // A few lines at a time, which stay in the cache between the two kernels.
    const int64_t at_once = std::max<int64_t>(device_.working_set_bytes() / 64 / n, 1);
    for (int64_t line = lines.begin; line < lines.end; line += at_once) {
      const int64_t count = std::min(at_once, lines.end - line);
      device_.Divide(count * n, divisor, gradients[0] + line * n);
      Launch(device_,
             NormalizeGradient{count, n, &unit_[line * n], &norms_[line], gradients[0] + line * n});
    }
  }

 private:
  const Device& device_;
  const Window window_;
  const std::unique_ptr<ProductState> products_;
  DeviceArray unit_;
  DeviceArray norms_;
};

// For decoding, which has no backward pass.
class StreamedState final : public ProductState {
 public:
  StreamedState(simd::StreamedWeights weights, bool transposed)
      : weights_(std::move(weights)), transposed_(transposed) {}

  // The first thread to come does it all, while the others go on to the next layers.
  void SetParameters(std::span<float* const> parameters, Share share) override {
    if (arrivals_++ % share.count == 0) weights_.Set(parameters[0], transposed_);
  }

  void Forward(const Call& call) const override {
    weights_.Multiply(call.output.lines(), call.inputs[0].floats(), BiasIn(call.parameters),
                      call.output.floats(), call.share);
  }
  void ParameterGradients(const Call& /*call*/) const override { SAMESUM_CHECK(false); }
  void InputGradients(const Call& /*call*/) const override { SAMESUM_CHECK(false); }

 private:
  simd::StreamedWeights weights_;
  const bool transposed_;
  std::atomic<int64_t> arrivals_ = 0;
};

class DenseOperator final : public LinearOperator {
 public:
  DenseOperator(Signature signature, const Window& window, Precision precision, bool normalized,
                bool transposed)
      : LinearOperator(std::move(signature), window, precision),
        normalized_(normalized),
        transposed_(transposed) {}

  absl::StatusOr<std::unique_ptr<OperatorState>> Prepare(const Device& device,
                                                         Usage usage) const override {
    if (precision() == Precision::kFloat32 && device.tiles() != nullptr && !normalized_) {
      if (usage.decoding) {
        ASSIGN_OR_RETURN(auto weights,
                         simd::StreamedWeights::Create(*device.tiles(), window().in_channels,
                                                       window().out_channels));
        return std::make_unique<StreamedState>(std::move(weights), transposed_);
      }
      if (usage.shared)
        return std::make_unique<SharedProducts>(*device.tiles(), window(), transposed_);
    }
    ASSIGN_OR_RETURN(
        auto products,
        PrepareProducts(device, {window(), transposed_, usage.input_gradients}, precision()));
    if (!normalized_) return products;
    auto state = std::make_unique<NormalizedState>(device, window(), std::move(products));
    RETURN_IF_ERROR(state->Allocate());
    return state;
  }

  std::vector<int64_t> StateKey() const override {
    if (normalized_) return {};  // Its state keeps what FinishGradients needs.
    std::vector<int64_t> key = LinearOperator::StateKey();
    key.push_back(transposed_ ? 1 : 0);
    return key;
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
  return std::make_shared<DenseOperator>(std::move(signature), window, request.precision,
                                         normalized, transposed);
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
