// Holds the fast pools, activations, losses and optimizers to the reference.

#include <functional>

#include "tests/support/devices.h"
#include "tests/support/operators.h"

namespace samesum {
namespace {

class LayersTest : public DeviceTest {
 protected:
  // Runs `kernel` on both devices, with `size` outputs.
  static ::testing::AssertionResult Agree(
      int64_t size, const std::function<void(const Device&, float*)>& kernel) {
    std::vector<float> actual(size, kUnwritten);
    std::vector<float> expected(size, kUnwritten);
    kernel(device(), actual.data());
    kernel(plain(), expected.data());
    return SameBits(actual, expected);
  }

  // Fused or not, the device must give what the reference gives for one after the other.
  static ::testing::AssertionResult FusesExactly(const ops::OperatorPointer& producer,
                                                 const ops::Operator& op,
                                                 const ops::Operands& operands) {
    const ops::OperatorPointer fused = op.FusedAfter(producer, bare_device());
    ops::Operands first{.rows = operands.rows, .inputs = {operands.inputs[0]}};
    ops::Operands second = operands;
    second.inputs[0] = OrDie(ops::RunOnce(*producer, plain(), first)).output;
    ops::Results expected = OrDie(ops::RunOnce(op, plain(), second));
    if (fused == nullptr) return SameBits(OrDie(ops::RunOnce(op, bare_device(), second)), expected);
    first.output_gradient = expected.input_gradients[0];
    expected.input_gradients[0] = OrDie(ops::RunOnce(*producer, plain(), first)).input_gradients[0];
    return SameBits(OrDie(ops::RunOnce(*fused, bare_device(), operands, {.in_place = true})),
                    expected);
  }

  static ::testing::AssertionResult Agree(const ops::Operator& op, const ops::Operands& operands) {
    return SameBits(OrDie(ops::RunOnce(op, bare_device(), operands)),
                    OrDie(ops::RunOnce(op, plain(), operands)));
  }

  static ops::OperatorPointer PoolOf(const char* name, const Window& w) {
    ops::Settings settings = {{"window", Shape{w.h.size, w.w.size}},
                              {"stride", Shape{w.h.stride, w.w.stride}}};
    if (w.h.pad + w.w.pad > 0) settings.SetDefault("pad", Shape{w.h.pad, w.w.pad});
    return MakeOperator(name, settings, {{{w.h.in, w.w.in, w.in_channels}}});
  }

  static inline const std::vector<std::pair<const char*, ops::Settings>> kActivations = {
      {"relu", {}},
      {"sigmoid", {}},
      {"softplus", {}},
      {"tanh", {}},
      {"leaky_relu", {{"slope", 0.3}}},
      {"relu", {{"threshold", 0.5}}},
      {"gelu", {}},
      {"gelu", {{"approximate", "tanh"}}}};

  static NonFinite Check(std::vector<float>& x) {
    NonFinite counts;
    device().Check(std::ssize(x), x.data(), counts);
    return counts;
  }

  static std::vector<float> WithSpecials(Rng& rng, int64_t n) {
    std::vector<float> values = rng.Mixed(n, 7);
    rng.Sprinkle(values, 40, {0.0F, -0.0F, 0x1p-149F, -0x1p-130F, kInf, -kInf, kNan});
    return values;
  }
};

TEST_P(LayersTest, AvgPool) {
  for (int seed = 0; seed < 100; ++seed) {
    Rng rng(seed);
    const auto random_axis = [&] {
      Axis axis{.out = rng.Between(1, 3), .size = seed < 6 ? 17 : rng.Between(1, 4)};
      axis.stride = seed % 2 == 0 ? axis.size : rng.Between(1, 4);
      axis.in = (axis.out - 1) * axis.stride + axis.size + (seed % 4 < 2 ? 0 : axis.stride - 1);
      return axis;
    };
    const int64_t channels = seed < 6 ? 2 : rng.OneOf({1, 3, 16, 37});
    const Window window{random_axis(), random_axis(), channels, channels};
    const std::vector<float> x =
        seed < 50 ? rng.Mixed(2 * window.in_size()) : WithSpecials(rng, 2 * window.in_size());
    const std::vector<float> dy = WithSpecials(rng, 2 * window.out_size());
    const ops::OperatorPointer pool = PoolOf("avg_pool", window);
    const ops::Operands operands{.rows = 2, .inputs = {x}, .output_gradient = dy};
    EXPECT_TRUE(Agree(*pool, operands)) << "seed " << seed;
    EXPECT_TRUE(FusesExactly(MakeOperator("relu", {}, pool->signature().inputs), *pool, operands))
        << "after a ReLU, seed " << seed;
  }
}

TEST_P(LayersTest, MaxPoolAndTopK) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    const auto random_axis = [&] {
      Axis axis{.in = rng.Between(4, 7), .size = rng.Between(1, 4), .stride = rng.Between(1, 3)};
      axis.pad = rng.Between(0, axis.size - 1);
      axis.out = (axis.in + 2 * axis.pad - axis.size) / axis.stride + 1;
      return axis;
    };
    const int64_t channels = rng.OneOf({1, 3, 16, 37});
    const Window window{random_axis(), random_axis(), channels, channels};
    std::vector<float> x = WithSpecials(rng, 2 * window.in_size());
    rng.Sprinkle(x, rng.OneOf({1, 3, 99}), {-0.0F, 0.0F, -kInf, 500.0F, kNan});
    const std::vector<float> dy =
        WithSpecials(rng, 2 * std::max(window.in_size(), window.out_size()));
    const int64_t n = std::ssize(x);
    const int64_t k = rng.Between(1, seed % 2 == 0 ? 8 : n / 2);
    EXPECT_TRUE(Agree(*PoolOf("max_pool", window),
                      {.rows = 2,
                       .inputs = {x},
                       .output_gradient = {dy.begin(), dy.begin() + 2 * window.out_size()}}));
    EXPECT_TRUE(Agree(*MakeOperator("top_k", {{"k", k}}, {{{n / 2}}}),
                      {.rows = 2, .inputs = {x}, .output_gradient = {dy.begin(), dy.begin() + n}}));
  }
}

TEST_P(LayersTest, Activations) {
  for (const auto& [name, settings] : kActivations) {
    for (const int n : {1, 3, 8, 15, 16, 17, 5003}) {
      Rng rng(n);
      const std::vector<float> x = WithSpecials(rng, n);
      const std::vector<float> dy = WithSpecials(rng, n);
      EXPECT_TRUE(
          Agree(*MakeOperator(name, settings, {{{n}}}), {.inputs = {x}, .output_gradient = dy}))
          << name;
    }
  }
}

TEST_P(LayersTest, Losses) {
  constexpr int64_t kRows = 9;
  for (const std::string name : {"softmax_cross_entropy", "sigmoid_cross_entropy",
                                 "sum_squared_error", "mean_squared_error"}) {
    const bool classes = name == "softmax_cross_entropy";
    for (const int n : {classes ? 3 : 1, 2, 10, 17, 33, 300, 1031, 5200}) {
      Rng rng(n);
      const std::vector<float> x = n < 30 ? WithSpecials(rng, kRows * n) : rng.Mixed(kRows * n, 4);
      std::vector<float> targets = rng.Mixed(kRows * n, 2);
      rng.Sprinkle(targets, 2, {0.0F, 1.0F});
      if (classes) {
        targets.resize(kRows);
        for (float& label : targets) label = static_cast<float>(rng.Between(0, n - 1));
      }
      const ops::OperatorPointer loss = MakeOperator(name.c_str(), {}, {{{n}}});
      const ops::Operands operands{.rows = kRows, .inputs = {x, targets}};
      EXPECT_TRUE(Agree(*loss, operands)) << name << ", " << n << " outputs";
      const auto& [function, settings] = kActivations[rng.Between(0, std::ssize(kActivations) - 1)];
      EXPECT_TRUE(FusesExactly(MakeOperator(function, settings, {{{n}}}), *loss, operands))
          << function << " and " << name << ", " << n << " outputs";
    }
  }
}

TEST_P(LayersTest, CheckFindsOneValueAnywhereAndMakesNanCanonical) {
  for (int at = 0; at < 37; ++at) {
    std::vector<float> x = Rng(at).Mixed(37, 126);
    EXPECT_EQ(Check(x), NonFinite{});
    x[at] = -kInf;
    EXPECT_EQ(Check(x), NonFinite{.inf = 1});
    x[at] = std::bit_cast<float>(0xFFC12345U);
    EXPECT_EQ(Check(x), NonFinite{.nan = 1});
    EXPECT_EQ(std::bit_cast<uint32_t>(x[at]), 0x7FC00000U);
  }
}

TEST_P(LayersTest, CheckCountsALongArray) {
  std::vector<float> x(5003, kInf);
  std::fill_n(x.begin() + 999, 2050, kNan);
  EXPECT_EQ(Check(x), (NonFinite{2050, 2953}));
}

TEST_P(LayersTest, DropoutAndScalingFromAnyOffset) {
  Rng rng(1);
  const std::vector<float> x = WithSpecials(rng, 2100);
  for (const int64_t n : {1, 2, 7, 2051}) {
    for (int64_t first = 0; first < 5; ++first) {
      EXPECT_TRUE(Agree(n + first, [&](const Device& on, float* y) {
        std::copy_n(&x[first], n, y + first);
        on.Divide(n, 3, y + first);
        on.Multiply(n, 0.7F, y + first);
      }));
      const std::vector<float> row(&x[first], &x[first + n]);
      EXPECT_TRUE(Agree(
          *MakeOperator("dropout", {{"rate", 0.4}}, {{{n}}}),
          {.first_row = (int64_t{1} << 34) + first, .inputs = {row}, .output_gradient = row}));
    }
  }
}

TEST_P(LayersTest, Norms) {
  for (const int64_t n : {1, 5, 1024, 4099}) {
    const std::vector<float> x = Rng(n).Mixed(3 * n);
    EXPECT_TRUE(
        Agree(*MakeOperator("dense", {{"units", n}, {"normalize", true}, {"bias", false}}, {{{3}}}),
              {.inputs = {{0.3F, -7, 1.1F}},
               .parameters = {x},
               .output_gradient = {x.rbegin(), x.rbegin() + n}}));
  }
}

// Grains of three chains and of one, whose leaves take a GPU's block more than one round.
TEST_P(LayersTest, ANormsParameterGradientsOverManyChains) {
  Rng rng(1);
  for (const auto& [rows, grain, positions] : {std::array<int64_t, 3>{19, 2, 270}, {37, 1, 5}}) {
    constexpr int64_t kChannels = 11;
    const int64_t n = rows * positions * kChannels;
    EXPECT_TRUE(Agree(*MakeOperator("layer_norm", {}, {{{positions, kChannels}}}),
                      {.rows = rows,
                       .grain = grain,
                       .inputs = {rng.Mixed(n)},
                       .parameters = {rng.Mixed(kChannels), rng.Mixed(kChannels)},
                       .output_gradient = rng.Mixed(n)}));
  }
}

// A GPU looks at 8,192 ids at a time, and adds 1,024 channels.
TEST_P(LayersTest, AnEmbeddingsGradientOverManyTokensAndChannels) {
  Rng rng(2);
  for (const auto& [positions, width] : {std::pair<int64_t, int64_t>{1641, 3}, {7, 1030}}) {
    constexpr int64_t kRows = 5;
    constexpr int64_t kVocabulary = 4;
    std::vector<int32_t> ids(kRows * positions);
    for (int32_t& id : ids) id = static_cast<int32_t>(rng.Between(0, kVocabulary - 2));
    EXPECT_TRUE(Agree(*MakeOperator("embedding", {{"vocabulary", kVocabulary}, {"units", width}},
                                    {{{positions}, Element::kInt32}}),
                      {.rows = kRows,
                       .inputs = {AsBits(ids)},
                       .parameters = {rng.Mixed(kVocabulary * width)},
                       .output_gradient = rng.Mixed(kRows * positions * width)}));
  }
}

TEST_P(LayersTest, DigestsAreThoseOfXxHashAtEveryLength) {
  const std::vector<float> x = Rng(1).Mixed(10 * kDigestBlock);
  std::vector<int64_t> lengths = {511, 512, 513, 4095, 4096, 4097, 9 * kDigestBlock + 770};
  for (int n = 1; n < 300; ++n) lengths.push_back(n);
  for (const int64_t n : lengths) {
    std::vector<uint64_t> digests(CeilDiv(n, kDigestBlock));
    device().DigestBlocks(n, &x[n % 3], digests.data());
    EXPECT_EQ(CombineDigests(digests), DigestArray(std::span(x).subspan(n % 3, n))) << n;
  }
}

SAMESUM_ON_EVERY_DEVICE(LayersTest);

}  // namespace
}  // namespace samesum
