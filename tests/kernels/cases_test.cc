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
  plain().Tree(2, x.data(), &callers_sum);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 1);
  EXPECT_GT(callers_sum, 1);
}

TEST_P(KnownFaultTest, MaxPoolPassesNanOnAndNeedsNoSentinel) {
  constexpr int kChannels = 37;
  const Axis two{.in = 2, .size = 2};
  const Window window{two, two, kChannels, kChannels};
  const auto wide = [](const std::vector<float>& pixels) {
    std::vector<float> all;
    for (const float pixel : pixels) all.insert(all.end(), kChannels, pixel);
    return all;
  };
  std::vector<float> y = wide({kUnwritten});
  device().MaxPool(window, 1, wide({1, kNan, 3, 2}).data(), y.data());
  EXPECT_TRUE(SameBits(y, wide({kNan})));

  const std::vector<float> lowest = wide({-kInf, -kInf, -kInf, -kInf});
  device().MaxPool(window, 1, lowest.data(), y.data());
  EXPECT_TRUE(SameBits(y, wide({-kInf})));
  std::vector<float> dx(lowest.size(), kUnwritten);
  device().MaxPoolGradient(window, 1, lowest.data(), wide({7}).data(), dx.data());
  EXPECT_TRUE(SameBits(dx, wide({7, 0, 0, 0})));
}

TEST_P(KnownFaultTest, TopKHasATotalOrder) {
  const std::pair<std::vector<float>, std::vector<int>> cases[] = {
      {{-kInf, -kInf, 4, -kInf}, {2, 0, 1}},
      {{1, -kNan, 3, 3, kNan}, {1, 4, 2}},
      {{-0.0F, 0, -0.0F, 0}, {0, 1, 2}}};
  for (auto [x, order] : cases) {
    for (const size_t n : {x.size(), size_t{1027}}) {
      x.resize(n, -kInf);
      std::vector<float> expected(n);
      for (int k = 1; k <= 3; ++k) {
        expected[order[k - 1]] = 1;
        std::vector<float> kept(n, 1);
        device().KeepTopK(1, std::ssize(x), k, x.data(), kept.data(), kept.data());
        EXPECT_TRUE(SameBits(kept, expected));
      }
    }
  }
}

SAMESUM_ON_EVERY_DEVICE(KnownFaultTest);

}  // namespace
}  // namespace samesum
