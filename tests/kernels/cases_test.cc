// Faults that other systems have shipped, each with the right answer written out.

#include <cfenv>

#include "ops/tokens.h"
#include "tests/support/devices.h"
#include "tests/support/operators.h"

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
  const ops::Results results =
      RunOnLine(bare_device(), "softplus", x, std::vector<float>(x.size(), 1));
  EXPECT_TRUE(SameBits(results.output, Repeated({2.0611537e-9F, 0.6931472F, 95, 100})));
  EXPECT_TRUE(SameBits(results.input_gradients[0], Repeated({2.0611537e-9F, 0.5, 1, 1})));
}

TEST_P(KnownFaultTest, AProductThatUnderflowsGivesPositiveZero) {
  EXPECT_TRUE(
      SameBits(Convolve(Repeated({-1e-30F}), {1e-30F}, {.in = 13, .out = 13}), Repeated({0})));
}

TEST_P(KnownFaultTest, SigmoidCrossEntropyHasNoKinkAtZero) {
  const std::vector<float> x = Repeated({0, 120, -kInf});
  const std::vector<float> targets(x.size(), 0);
  const ops::Results results =
      OrDie(ops::RunOnce(*MakeOperator("sigmoid_cross_entropy", {}, {{{1}}}), bare_device(),
                         {.rows = std::ssize(x), .inputs = {x, targets}}));
  EXPECT_TRUE(SameBits(results.output, Repeated({0.6931472F, 120, 0})));
  EXPECT_TRUE(SameBits(results.input_gradients[0], Repeated({0.5, 1, 0})));
}

TEST_P(KnownFaultTest, SoftmaxIgnoresMaskedLogits) {
  for (const int masked : {1, 4097}) {
    std::vector<float> x(masked, -kInf);
    x.insert(x.end(), {0, 1});
    std::vector<float> slopes(masked, 0);
    slopes.insert(slopes.end(), {0.26894143F, -0.2689414F});
    const auto label = static_cast<float>(masked + 1);
    const ops::Results results =
        OrDie(ops::RunOnce(*MakeOperator("softmax_cross_entropy", {}, {{{std::ssize(x)}}}),
                           bare_device(), {.inputs = {x, {label}}}));
    EXPECT_EQ(results.output[0], 0.31326166F);
    EXPECT_TRUE(SameBits(results.input_gradients[0], slopes));
  }
}

TEST_P(KnownFaultTest, ReluPassesNanOn) {
  EXPECT_TRUE(SameBits(RunOnLine(bare_device(), "relu", Repeated({kNan, -1, 2, -0.0F})).output,
                       Repeated({kNan, 0, 2, 0})));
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
  const auto pool = MakeOperator("max_pool", {{"window", Shape{2, 2}}}, {{{2, 2, kChannels}}});
  const auto wide = [](const std::vector<float>& pixels) {
    std::vector<float> all;
    for (const float pixel : pixels) all.insert(all.end(), kChannels, pixel);
    return all;
  };
  EXPECT_TRUE(SameBits(
      OrDie(ops::RunOnce(*pool, bare_device(), {.inputs = {wide({1, kNan, 3, 2})}})).output,
      wide({kNan})));
  const ops::Results lowest = OrDie(
      ops::RunOnce(*pool, bare_device(),
                   {.inputs = {wide({-kInf, -kInf, -kInf, -kInf})}, .output_gradient = wide({7})}));
  EXPECT_TRUE(SameBits(lowest.output, wide({-kInf})));
  EXPECT_TRUE(SameBits(lowest.input_gradients[0], wide({7, 0, 0, 0})));
}

TEST_P(KnownFaultTest, AQueryWithNoKeyGivesZero) {
  const ops::TensorType line{{3, 1}};
  const auto op = MakeOperator("attention", {{"heads", 1}, {"causal", true}},
                               {line, line, line, {{3, ops::kTextBounds}, Element::kInt32}});
  const ops::Results results =
      OrDie(ops::RunOnce(*op, bare_device(),
                         {.inputs = {{0, 0, 0}, {0, 0, 0}, {100, 2, 4}, AsBits({0, 0, 1, 3, 1, 3})},
                          .output_gradient = {1, 1, 1}}));
  EXPECT_TRUE(SameBits(results.output, {0, 2, 3}));
  EXPECT_TRUE(SameBits(results.input_gradients[2], {0, 1.5F, 0.5F}));
}

const ops::TensorType kBoundsOfOne{{1, ops::kTextBounds}, Element::kInt32};

TEST_P(KnownFaultTest, TheCausalMaskKnowsOfTheCache) {
  const ops::TensorType token{{1, 1}};
  const auto op = MakeOperator("attention", {{"heads", 1}, {"causal", true}},
                               {token, token, token, kBoundsOfOne});
  const std::vector<float> zeros(4);
  EXPECT_TRUE(SameBits(OrDie(ops::RunOnce(*op, bare_device(),
                                          {.rows = 4, .inputs = {zeros, zeros, {1, 3, 8, 20}, {}}},
                                          {.shares = 2, .decoding = true}))
                           .output,
                       {1, 2, 4, 8}));
}

TEST_P(KnownFaultTest, ACacheGivesTheBitsOfTrainingAcrossBlocksAndWindows) {
  const int64_t length = TestsGpus() ? 263 : 777;
  const int64_t size = TestsGpus() ? 2 : 19;
  Rng rng(5);
  for (const int64_t window : {5, 260, 1000}) {
    ops::HostArrays inputs = {rng.Mixed(length * 2 * size, 2), rng.Mixed(length * size, 2),
                              rng.Mixed(length * size, 2)};
    if (window == 5) inputs[2][100 * size] = kInf;
    const ops::Settings settings = {{"heads", 2}, {"causal", true}, {"window", window}};
    const auto whole = MakeOperator("attention", settings,
                                    {{{length, 2 * size}}, {{length, size}}, {{length, size}}});
    const std::vector<float> expected =
        OrDie(ops::RunOnce(*whole, FastestCpu(), {.inputs = inputs})).output;
    inputs.emplace_back();
    const auto cached = MakeOperator("attention", settings,
                                     {{{1, 2 * size}}, {{1, size}}, {{1, size}}, kBoundsOfOne});
    EXPECT_TRUE(
        SameBits(OrDie(ops::RunOnce(*cached, bare_device(), {.rows = length, .inputs = inputs},
                                    {.shares = 3, .decoding = true}))
                     .output,
                 expected))
        << window;
  }
}

TEST_P(KnownFaultTest, NeighbouringHeadsShareTheirKeys) {
  const auto op = MakeOperator("attention", {{"heads", 4}}, {{{1, 4}}, {{1, 2}}, {{1, 2}}});
  EXPECT_TRUE(SameBits(
      OrDie(ops::RunOnce(*op, bare_device(), {.inputs = {{5, 6, 7, 8}, {0, 0}, {1, 2}}})).output,
      {1, 1, 2, 2}));
}

TEST_P(KnownFaultTest, RopePairsTheHalvesOfAHead) {
  const auto turned = [&](ops::Settings settings, const std::vector<float>& line) {
    settings.SetDefault("heads", 13);
    std::vector<float> x = Repeated(line);
    x.insert(x.begin(), x.size(), 7);
    const std::vector<float> y = OrDie(ops::RunOnce(*MakeOperator("rope", settings, {{{2, 52}}}),
                                                    bare_device(), {.inputs = {x}}))
                                     .output;
    return std::vector(y.end() - 4, y.end());
  };
  const auto near = [](const std::vector<float>& expected) {
    return ::testing::Pointwise(::testing::FloatEq(), expected);
  };
  EXPECT_THAT(turned({}, {1, 2, 3, 4}), near({-1.9841106F, 1.9599006F, 2.462378F, 4.0197997F}));
  EXPECT_THAT(turned({{"theta", 100}}, {1, 1, 0, 0}),
              near({std::cos(1.0F), std::cos(0.1F), std::sin(1.0F), std::sin(0.1F)}));
  EXPECT_THAT(turned({{"factor", 2}}, {1, 1, 0, 0}),
              near({std::cos(0.5F), std::cos(0.005F), std::sin(0.5F), std::sin(0.005F)}));
}

TEST_P(KnownFaultTest, AnRmsNormsEpsilonIsUnderTheRoot) {
  const ops::Results results = OrDie(
      ops::RunOnce(*MakeOperator("rms_norm", {}, {{{26}}}), bare_device(),
                   {.inputs = {Repeated({0.003F, 0.004F})}, .parameters = {Repeated({1, 1})}}));
  EXPECT_THAT(results.output,
              ::testing::Pointwise(::testing::FloatEq(), Repeated({0.63245553F, 0.84327412F})));
}

TEST_P(KnownFaultTest, ThePaddingTokenLearnsNothing) {
  const auto op = MakeOperator("embedding", {{"vocabulary", 3}, {"units", 1}, {"padding_token", 1}},
                               {{{3}, Element::kInt32}});
  const ops::Results results = OrDie(ops::RunOnce(
      *op, bare_device(),
      {.inputs = {AsBits({2, 1, 0})}, .parameters = {{5, 6, 7}}, .output_gradient = {1, 10, 100}},
      {.shares = 2}));
  EXPECT_TRUE(SameBits(results.parameter_gradients[0], {100, 0, 1}));
}

TEST_P(KnownFaultTest, RepeatedTokensAddUp) {
  const auto op =
      MakeOperator("embedding", {{"vocabulary", 4}, {"units", 1}}, {{{4}, Element::kInt32}});
  const ops::Results results = OrDie(ops::RunOnce(*op, bare_device(),
                                                  {.inputs = {AsBits({2, 0, 2, 2})},
                                                   .parameters = {{5, 6, 7, 8}},
                                                   .output_gradient = {1, 10, 100, 1000}}));
  EXPECT_TRUE(SameBits(results.parameter_gradients[0], {10, 0, 1101, 0}));
}

TEST_P(KnownFaultTest, EpsilonIsUnderTheRoot) {
  const auto op = MakeOperator("layer_norm", {}, {{{2}}});
  const ops::Results results = OrDie(ops::RunOnce(
      *op, bare_device(), {.inputs = {{-0.003F, 0.003F}}, .parameters = {{1, 1}, {0, 0}}}));
  EXPECT_FLOAT_EQ(results.output[1], 0.68824720F);
}

TEST_P(KnownFaultTest, TheTwoGelusDiffer) {
  for (const size_t n : {1, 67}) {
    const std::vector<float> x(n, -2.7F);
    EXPECT_NEAR(RunOnLine(bare_device(), "gelu", x).output.back(), -0.0093608281, 4e-9);
    EXPECT_NEAR(RunOnLine(bare_device(), "gelu", x, {}, {{"approximate", "tanh"}}).output.back(),
                -0.0088875935, 4e-9);
  }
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
        EXPECT_TRUE(
            SameBits(RunOnLine(bare_device(), "top_k", x, std::vector<float>(n, 1), {{"k", k}})
                         .input_gradients[0],
                     expected));
      }
    }
  }
}

SAMESUM_ON_EVERY_DEVICE(KnownFaultTest);

}  // namespace
}  // namespace samesum
