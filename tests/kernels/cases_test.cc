// Faults that other systems have shipped, each with the right answer written out.

#include <cfenv>

#include "tests/support/devices.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

class KnownFaultTest : public DeviceTest {
 protected:
  // Repeats `values` to well past one vector.
  static std::vector<float> Repeated(const std::vector<float>& values) {
    std::vector<float> all;
    for (int i = 0; i < 13; ++i) all.insert(all.end(), values.begin(), values.end());
    return all;
  }

  static std::vector<float> Convolve(const std::vector<float>& x, const std::vector<float>& kernel,
                                     Axis along) {
    const std::unique_ptr<Linear> linear = *device().PrepareLinear({.w = along}, false);
    linear->SetWeights(kernel.data(), {});
    std::vector<float> y(along.out, kUnwritten);
    linear->Forward(1, x.data(), nullptr, y.data());
    return y;
  }
};

TEST_P(KnownFaultTest, SoftplusDoesNotOverflow) {
  const std::vector<float> x = Repeated({-20, 0, 95, 100});
  std::vector<float> y(x.size(), kUnwritten);
  device().Apply(Function::kSoftplus, std::ssize(x), x.data(), y.data());
  EXPECT_TRUE(SameBits(y, Repeated({2.0611537e-9F, 0.6931472F, 95, 100})));
  std::ranges::fill(y, 1);
  device().ApplyGradient(Function::kSoftplus, std::ssize(x), x.data(), y.data(), y.data());
  EXPECT_TRUE(SameBits(y, Repeated({2.0611537e-9F, 0.5, 1, 1})));
}

TEST_P(KnownFaultTest, AProductThatUnderflowsGivesPositiveZero) {
  EXPECT_TRUE(
      SameBits(Convolve(Repeated({-1e-30F}), {1e-30F}, {.in = 13, .out = 13}), Repeated({0})));
}

TEST_P(KnownFaultTest, SigmoidCrossEntropyHasNoKinkAtZero) {
  const std::vector<float> x = Repeated({0, 120, -kInf});
  const std::vector<float> targets(x.size(), 0);
  std::vector<float> losses(x.size(), kUnwritten);
  std::vector<float> dx(x.size(), kUnwritten);
  device().Loss(LossKind::kSigmoidCrossEntropy, std::ssize(x), 1, x.data(), targets.data(),
                losses.data(), dx.data());
  EXPECT_TRUE(SameBits(losses, Repeated({0.6931472F, 120, 0})));
  EXPECT_TRUE(SameBits(dx, Repeated({0.5, 1, 0})));
}

TEST_P(KnownFaultTest, SoftmaxIgnoresMaskedLogits) {
  for (const int masked : {1, 4097}) {
    std::vector<float> x(masked, -kInf);
    x.insert(x.end(), {0, 1});
    std::vector<float> slopes(masked, 0);
    slopes.insert(slopes.end(), {0.26894143F, -0.2689414F});
    const auto label = static_cast<float>(masked + 1);
    float loss = kUnwritten;
    std::vector<float> dx(x.size(), kUnwritten);
    device().Loss(LossKind::kSoftmaxCrossEntropy, 1, std::ssize(x), x.data(), &label, &loss,
                  dx.data());
    EXPECT_EQ(loss, 0.31326166F);
    EXPECT_TRUE(SameBits(dx, slopes));
  }
}

TEST_P(KnownFaultTest, ReluPassesNanOn) {
  std::vector<float> x = Repeated({kNan, -1, 2, -0.0F});
  device().Apply(Function::kRelu, std::ssize(x), x.data(), x.data());
  EXPECT_TRUE(SameBits(x, Repeated({kNan, 0, 2, 0})));
}

TEST_P(KnownFaultTest, AnInfiniteWeightOnPaddingAddsNothing) {
  EXPECT_TRUE(
      SameBits(Convolve({1, 2}, {kInf, 10}, {.in = 2, .out = 2, .size = 2, .pad = 1}), {10, kInf}));
}

TEST_P(KnownFaultTest, TheCallersRoundingModeIsSetAsideAndRestored) {
  const std::vector<float> x = {1, 0x1p-30F};
  float sum = kUnwritten;
  std::fesetround(FE_UPWARD);
  {
    const FloatMode mode;
    device().Tree(2, x.data(), &sum);
  }
  float callers_sum = kUnwritten;
  device().Tree(2, x.data(), &callers_sum);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 1);
  EXPECT_GT(callers_sum, 1);
}

SAMESUM_ON_EVERY_DEVICE(KnownFaultTest);

}  // namespace
}  // namespace samesum
