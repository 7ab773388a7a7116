#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "ops/elementwise_operator.h"
#include "ops/termwise_loss/kernels.h"

namespace samesum::ops {
namespace {

enum class LossKind : uint8_t { kSigmoidCrossEntropy, kSumSquaredError, kMeanSquaredError };

// A long row is cut into parts of this size, so that a few rows can fill a GPU.
constexpr int64_t kLossPart = 4096;

TermwiseLoss LossOf(LossKind kind, int64_t rows, int64_t n, const float* x, const float* targets,
                    float* losses, float* dx) {
  const float divisor = kind == LossKind::kSumSquaredError ? 1 : static_cast<float>(n);
  return {kind == LossKind::kSigmoidCrossEntropy, divisor, rows, n, x, targets, losses, dx};
}

class TermwiseLossOperator final : public Operator {
 public:
  TermwiseLossOperator(Signature signature, LossKind kind,
                       std::shared_ptr<const Elementwise> function = nullptr)
      : Operator(std::move(signature)), kind_(kind), function_(std::move(function)) {}

  void Forward(const Call& call) const override {
    const Range mine = call.MyRows();
    float* const losses = call.output.Rows(mine).floats();
    TermwiseLoss kernel = LossOf(
        kind_, mine.size(), call.inputs[0].row_stride, call.inputs[0].Rows(mine).floats(),
        call.inputs[1].Rows(mine).floats(), losses, call.input_gradients[0].Rows(mine).floats());
    kernel.function = function_.get();
    kernel.device = call.device;
    const int64_t parts = signature().saved;
    if (parts == 1 || call.device->target() != Target::kCuda) return Launch(*call.device, kernel);
    kernel.part = kLossPart;
    kernel.losses = call.saved + mine.begin * parts;
    Launch(*call.device, kernel);
    call.device->TreeOfLines(mine.size(), parts, kernel.losses, losses);
    call.device->Divide(mine.size(), kernel.divisor, losses);
  }

  WideCall::Array Wide(const WideCall& call) const override {
    const auto n =
        static_cast<double>(kind_ == LossKind::kSumSquaredError ? 1 : signature().inputs[0].size());
    WideCall::Array terms(call.pinned.size());
    std::ranges::transform(call.inputs[0], call.inputs[1], terms.begin(), [&](double x, double t) {
      if (kind_ != LossKind::kSigmoidCrossEntropy) return (x - t) * (x - t) / n;
      return ((1 - t) * WideLog1pExp(x) + t * WideLog1pExp(-x)) / n;
    });
    return terms;
  }

  OperatorPointer FusedAfter(const OperatorPointer& producer, const Device& device) const override {
    auto function = std::dynamic_pointer_cast<const Elementwise>(producer);
    if (function == nullptr || device.tiles() == nullptr) return nullptr;
    return std::make_shared<TermwiseLossOperator>(signature(), kind_, std::move(function));
  }

 private:
  const LossKind kind_;
  const std::shared_ptr<const Elementwise> function_;
};

template <LossKind kKind>
absl::StatusOr<OperatorPointer> MakeTermwiseLoss(const Request& request) {
  const TensorType& x = request.inputs[0];
  return std::make_shared<TermwiseLossOperator>(
      Signature{.inputs = {x, x},
                .output = {{1}},
                .saved = CeilDiv(x.size(), kLossPart),
                .is_loss = true,
                .saturates = kKind == LossKind::kSigmoidCrossEntropy},
      kKind);
}

template <LossKind kKind>
void TryTermwiseLoss(Trial& t) {
  const float* const x = t.In(2 * kLong);
  const float* const targets = t.In(2 * kLong, {1, 0});
  float* const losses = t.Out(2);
  Launch(t.device, LossOf(kKind, 2, kLong, x, targets, losses, t.Out(2 * kLong)));
}

template <LossKind kKind>
Definition TermwiseDefinition(const char* name, uint64_t digest) {
  return {.name = name,
          .make = MakeTermwiseLoss<kKind>,
          .cases = {{{{{3, 7}}, {{3, 7}, CaseInput::kShare}}},
                    {{{{9001}}, {{9001}, CaseInput::kShare}}, {}, /*large=*/true}},
          .known_answers = {{name, TryTermwiseLoss<kKind>, digest}}};
}

}  // namespace

SAMESUM_OPERATORS(termwise_loss) {
  return {
      TermwiseDefinition<LossKind::kSigmoidCrossEntropy>("sigmoid_cross_entropy",
                                                         0x759f35b5f1297056),
      TermwiseDefinition<LossKind::kSumSquaredError>("sum_squared_error", 0xb21cc25c4c867526),
      TermwiseDefinition<LossKind::kMeanSquaredError>("mean_squared_error", 0x795938b7c92d0b19)};
}

}  // namespace samesum::ops
