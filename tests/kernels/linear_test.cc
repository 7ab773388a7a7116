#include "kernels/kept_rows.h"
#include "tests/support/devices.h"
#include "tests/support/values.h"
#include "tests/support/windows.h"

namespace samesum {
namespace {

struct LinearCase {
  LinearCase(const Window& shape, int64_t row_count, Rng& rng)
      : window(shape),
        rows(row_count),
        grain(rng.OneOf({1, 2, 4, 16, 512})),
        x(rng.Mixed(rows * window.in_size())),
        weights(rng.Mixed(window.weight_size())),
        bias(rng.Mixed(window.out_channels)),
        dy(rng.Mixed(rows * window.out_size())) {}

  // y, dx, dw and db.
  std::array<std::vector<float>, 4> Run(const Device& device, int shares) const {
    std::vector<float> y(dy.size(), kUnwritten);
    std::vector<float> dx(x.size(), kUnwritten);
    std::vector<float> dw(weights.size(), kUnwritten);
    std::vector<float> db(bias.size(), kUnwritten);
    const std::unique_ptr<Linear> linear = *device.PrepareLinear(window, true);
    if (as_if_large) linear->ActAsIfLarge();
    for (int i = 0; i < shares; ++i) linear->SetWeights(weights.data(), {i, shares});
    linear->Forward(rows, x.data(), bias.data(), y.data());
    linear->InputGradient(rows, dy.data(), dx.data());
    std::vector<float> some_dx(x.size(), kUnwritten);
    linear->InputGradientAtNonzeros(rows, x.data(), dy.data(), some_dx.data());
    for (size_t i = 0; i < x.size(); ++i) some_dx[i] = x[i] == 0 ? dx[i] : some_dx[i];
    EXPECT_TRUE(SameBits(some_dx, dx)) << "dx at the nonzeros of x";
    for (int i = 0; i < shares; ++i) {
      linear->ParameterGradients(rows, grain, x.data(), dy.data(), {i, shares}, dw.data(),
                                 db.data());
    }
    return {y, dx, dw, db};
  }

  // Leaves about one value in `rarity` of `values`. The others become zeros of either sign.
  void Thin(std::vector<float>& values, int rarity, Rng& rng) {
    for (float& value : values) value *= rng.Between(1, rarity) == 1 ? 1 : 0;
    as_if_large = true;
  }

  Window window;
  int64_t rows;
  int64_t grain;
  std::vector<float> x, weights, bias, dy;
  bool as_if_large = false;
};

class LinearTest : public DeviceTest {
 protected:
  static void ExpectPlainBits(const LinearCase& test, int shares) {
    const auto actual = test.Run(device(), shares);
    const auto expected = test.Run(plain(), 1);
    const char* const names[] = {"y", "dx", "dw", "db"};
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << names[i];
  }
};

TEST_P(LinearTest, DenseMatchesTheReferenceAtEveryTileShape) {
  Rng rng(1);
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (const int64_t outs : {1, 8, 15, 17, 32, 47, 64, 81}) {
      SCOPED_TRACE(testing::Message() << rows << " rows, " << outs << " outputs");
      ExpectPlainBits({{.in_channels = rows + 2, .out_channels = outs}, rows, rng}, 1);
    }
  }
}

TEST_P(LinearTest, DenseMatchesTheReferenceOverManyChainsAndBlocks) {
  Rng rng(2);
  for (const auto& [rows, ins, outs] : std::vector<std::array<int64_t, 3>>{
           {3, 1793, 70}, {5, 67, 1300}, {1301, 9, 18}, {290, 321, 3}, {2, 256, 257}}) {
    SCOPED_TRACE(testing::Message() << rows << " x " << ins << " x " << outs);
    ExpectPlainBits({{.in_channels = ins, .out_channels = outs}, rows, rng}, 3);
  }
}

TEST_P(LinearTest, MatchesTheReferenceWhereRowsAreWholeVectors) {
  Rng rng(5);
  ExpectPlainBits({{.in_channels = 260, .out_channels = 132}, 120, rng}, 1);
  ExpectPlainBits({{.in_channels = 780, .out_channels = 4}, 1300, rng}, 1);
  ExpectPlainBits({{{9, 5, 3, 2, 1}, {12, 12, 3, 1, 1}, 32, 64}, 5, rng}, 1);
}

// With so many rows and channels, a processor leaves out the terms that lie on padding.
TEST_P(LinearTest, ConvolutionMatchesTheReferenceWherePaddingIsLeftOut) {
  Rng rng(7);
  const Axis same{3, 3, 3, 1, 1};
  const Axis strided{4, 2, 3, 2, 1};
  const Axis beyond{1, 4, 2, 1, 2};  // Its first and last outputs see only padding.
  for (const Window& window : {Window{same, strided, 100, 33}, Window{strided, beyond, 97, 80},
                               Window{beyond, same, 96, 32}}) {
    ExpectPlainBits({window, 13, rng}, 1);
  }
}

// A processor takes each of the weight gradient's blocks of terms through many panels of columns,
// and packs inputs whose pixels lie so far apart.
TEST_P(LinearTest, ConvolutionMatchesTheReferenceOverManyPanelsAndDistantPixels) {
  Rng rng(13);
  ExpectPlainBits({{{}, {6, 3, 2, 2, 1}, 129, 133}, TestsGpus() ? 1 : 108, rng}, 1);
}

// On a GPU these are several of the widest tiles, each over three chains, in one block and in many.
TEST_P(LinearTest, MatchesTheReferenceOnLargeTiles) {
  Rng rng(6);
  LinearCase test({.in_channels = 636, .out_channels = 124}, 250, rng);
  test.grain = 64;
  const auto expected = test.Run(plain(), 1);
  for (const bool as_if_large : {false, true}) {
    test.as_if_large = as_if_large;
    const auto actual = test.Run(device(), 1);
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
  }
}

TEST_P(LinearTest, ConvolutionMatchesTheReferenceOverOddShapes) {
  for (int seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    Window window{RandomAxis(rng), RandomAxis(rng), rng.Between(1, 5), rng.Between(1, 5)};
    (seed % 2 == 0 ? window.in_channels : window.out_channels) = rng.OneOf({1, 3, 17, 40, 70});
    ExpectPlainBits({window, rng.Between(1, 5), rng}, static_cast<int>(rng.Between(1, 3)));
  }
}

TEST_P(LinearTest, ConvolutionMatchesTheReferenceWhenImagesAreStagedInGroups) {
  Rng rng(3);
  const Axis axis{.in = 70, .out = 70, .size = 2, .pad = 1};
  ExpectPlainBits({{axis, axis, 2, 2}, 6, rng}, 1);
}

TEST_P(LinearTest, PaddingAddsNothingEvenAgainstInfinity) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    LinearCase test({RandomAxis(rng), RandomAxis(rng), 2, 3}, 2, rng);
    rng.Sprinkle(*rng.OneOf({&test.x, &test.weights, &test.dy}), 25, {kInf, -kInf, kNan});
    ExpectPlainBits(test, 2);
  }
}

TEST_P(LinearTest, KeepsSubnormalsAndTheSignsOfZeros) {
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    LinearCase test({RandomAxis(rng), RandomAxis(rng), 2, 3}, 3, rng);
    for (std::vector<float>* values : {&test.x, &test.weights, &test.dy}) {
      for (float& value : *values) value *= 0x1p-80F;
    }
    rng.Sprinkle(test.bias, 1, {0.0F, -0.0F});
    ExpectPlainBits(test, 1);
  }
}

// On a GPU these cross the edges of blocks, of chains in the middle of a row, and of grains.
TEST_P(LinearTest, ConvolutionMatchesTheReferenceWhereAWindowSlidesOverFewChannels) {
  Rng rng(10);
  for (const auto& [height, width, kh, kw, ins, outs] :
       std::vector<std::array<int64_t, 6>>{{35, 37, 7, 7, 3, 3},
                                           {9, 41, 3, 3, 1, 36},
                                           {6, 9, 8, 8, 4, 8},
                                           {19, 5, 1, 2, 2, 1},
                                           {5, 34, 2, 5, 3, 4},
                                           {7, 8, 3, 4, 1, 2}}) {
    SCOPED_TRACE(testing::Message() << ins << " to " << outs);
    LinearCase test(
        {{height, height, kh, 1, kh / 2}, {width, width - kw % 2, kw, 1, kw / 2}, ins, outs}, 3,
        rng);
    test.grain = 2;
    ExpectPlainBits(test, 1);
    test.as_if_large = true;
    for (std::vector<float>* values : {&test.x, &test.weights, &test.dy})
      (*values)[rng.Between(0, std::ssize(*values) - 1)] = kInf;
    ExpectPlainBits(test, 1);
  }
}

// Each window has its own way to a GPU's tiles, and the stages of each end within a row and a
// grain.
TEST_P(LinearTest, ConvolutionMatchesTheReferenceOnLargeTilesEvenAgainstInfinity) {
  Rng rng(11);
  for (const auto& [stride, ins, outs] : std::vector<std::array<int64_t, 3>>{
           {1, 100, 104}, {2, 52, 12}, {1, 51, 53}, {1, 28, 8}, {1, 8, 28}}) {
    SCOPED_TRACE(testing::Message() << ins << " to " << outs);
    LinearCase test({{9, CeilDiv(9, stride), 2, stride, 1}, {5, 5, 3, 1, 1}, ins, outs},
                    TestsGpus() ? 5 : 1, rng);
    test.grain = 2;
    test.as_if_large = true;
    test.weights[rng.Between(0, outs - 1)] = test.dy[0] = kInf;
    ExpectPlainBits(test, 1);
  }
}

// On a GPU, threads then share the pieces of one sum.
TEST_P(LinearTest, MatchesTheReferenceWhereAFewSumsHaveManyPieces) {
  Rng rng(12);
  LinearCase test({{41, 41}, {7, 7, 2, 1, 1}, 1, 1}, 300, rng);
  test.grain = 1;
  ExpectPlainBits(test, 1);
}

TEST_P(LinearTest, AnEpilogueHasTheBitsOfItsStepsOneByOne) {
  const Axis padded{.in = 6, .out = 6, .size = 3, .pad = 1};
  const Activation activations[] = {{},
                                    Activation::Of(Relu()),
                                    Activation::Of(Relu{0.5F}),
                                    Activation::Of(Gelu()),
                                    Activation::Of(TanhGelu())};
  for (int seed = 0; const Window& window :
                     {Window{{}, {}, 70, 70}, Window{{}, {}, 3, 1900}, Window{{}, {}, 1900, 3},
                      Window{padded, padded, 3, 3}, Window{padded, padded, 8, 5}}) {
    Rng rng(++seed);
    LinearCase test(window, window.in_channels == 70 ? 130 : 2, rng);
    const auto sums = test.Run(plain(), 1);
    const std::unique_ptr<Linear> linear = *device().PrepareLinear(window, true);
    linear->SetWeights(test.weights.data(), {});
    std::vector<float> saved = rng.Mixed(std::ssize(test.x));
    rng.Sprinkle(saved, 3, {0.0F, -0.0F, kNan, kInf, -kInf, 0x1p-149F, 0.5F});
    const std::vector<float> in_bias = rng.Mixed(window.in_channels);
    for (const Activation activation : activations) {
      SCOPED_TRACE(testing::Message() << "window " << seed << ", activation " << activation.kind);
      std::vector<float> y = sums[0];
      std::vector<float> dx = sums[1];
      for (size_t i = 0; i < dx.size(); ++i) dx[i] += in_bias[i % in_bias.size()];
      activation.Visit([&](auto formula) {
        for (float& value : y) value = formula.Value(value);
        for (size_t i = 0; i < dx.size(); ++i) dx[i] = formula.Gradient(saved[i], dx[i]);
      });
      const auto view = [&](std::vector<float>& values, int64_t channels) {
        return View::Dense(values.data(), Element::kFloat32, test.rows,
                           std::ssize(values) / test.rows / channels, channels);
      };
      std::vector<float> fused(y.size(), kUnwritten);
      std::vector<float> before = fused;
      linear->ForwardWith(test.x.data(), {test.bias.data(), activation, nullptr, before.data()},
                          view(fused, window.out_channels));
      EXPECT_TRUE(SameBits(fused, y));
      EXPECT_TRUE(SameBits(activation ? before : fused, sums[0]));
      fused.assign(dx.size(), kUnwritten);
      linear->InputGradientWith(test.dy.data(), {in_bias.data(), activation, saved.data()},
                                view(fused, window.in_channels));
      EXPECT_TRUE(SameBits(fused, dx));
    }
  }
}

// A processor has kernels of its own for each of the next seven.
TEST_P(LinearTest, ConvolutionMatchesTheReferenceWithFewChannels) {
  for (int seed = 0; seed < (TestsGpus() ? 4 : 40); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    const bool many_terms = seed % 8 == 1;
    const Window window{RandomAxis(rng), RandomAxis(rng, seed % 8 == 0 ? 300 : 70),
                        many_terms ? 70 : rng.OneOf({1, 2, 3, 3, 5}),
                        rng.OneOf({1, 2, 3, 3, 4, 9})};
    LinearCase test(window, many_terms ? 1 : rng.Between(1, 3), rng);
    if (seed % 5 == 4) rng.Sprinkle(*rng.OneOf({&test.x, &test.dy}), 300, {kInf, kNan});
    ExpectPlainBits(test, static_cast<int>(rng.Between(1, 2)));
  }
}

TEST_P(LinearTest, DenseMatchesTheReferenceWithFewRowsOrChannels) {
  Rng rng(7);
  for (const auto& [rows, ins, outs] : std::vector<std::array<int64_t, 3>>{{70, 301, 1},
                                                                           {37, 50, 3},
                                                                           {40, 2, 45},
                                                                           {300, 19, 4},
                                                                           {1, 270, 300},
                                                                           {2, 9, 131},
                                                                           {3, 20, 100}}) {
    SCOPED_TRACE(testing::Message() << rows << " x " << ins << " x " << outs);
    ExpectPlainBits({{.in_channels = ins, .out_channels = outs}, rows, rng}, 2);
  }
}

TEST_P(LinearTest, DenseMatchesTheReferenceWithFewInputsOrOutputs) {
  Rng rng(9);
  for (int64_t few = 1; few <= (TestsGpus() ? 1 : 9); ++few) {
    for (const int64_t many : {72, 255, 257, 770}) {
      const int64_t rows = rng.OneOf({16, 31, 32, 46, 63});
      SCOPED_TRACE(testing::Message() << rows << " x " << many << " x " << few);
      ExpectPlainBits({{.in_channels = many, .out_channels = few}, rows, rng}, 1);
      ExpectPlainBits({{.in_channels = few, .out_channels = many}, rows, rng}, 1);
    }
  }
}

TEST_P(LinearTest, MatchesTheReferenceWhereMostValuesAreZero) {
  for (int seed = 0; seed < (TestsGpus() ? 2 : 24); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    const auto axis = [&] {
      const int64_t stride = seed % 4 == 3 ? 2 : 1;
      Axis made{.in = rng.Between(5, 7), .size = 3, .stride = stride, .pad = rng.Between(0, 3)};
      made.out = (made.in + made.pad + rng.Between(0, 1) - made.size) / stride + 1;
      return made;
    };
    LinearCase test =
        seed % 3 == 0
            ? LinearCase(
                  {.in_channels = rng.OneOf({77, 300}), .out_channels = rng.OneOf({20, 100, 270})},
                  9, rng)
            : LinearCase({axis(), axis(), rng.OneOf({16, 32, 32, 20}), rng.OneOf({17, 32, 32})}, 2,
                         rng);
    test.grain = 2;
    test.Thin(test.x, 5, rng);
    test.Thin(test.dy, 5, rng);
    if (seed >= 16) rng.Sprinkle(*rng.OneOf({&test.x, &test.weights, &test.dy}), 500, {kInf, kNan});
    ExpectPlainBits(test, static_cast<int>(rng.Between(1, 2)));
  }
}

TEST_P(LinearTest, MatchesTheReferenceWhereManyChainsOfPixelsHaveZeros) {
  Rng rng(8);
  const Axis axis{.in = 9, .out = 9, .size = 3, .pad = 1};
  LinearCase test({axis, axis, 16, 20}, 11, rng);
  test.grain = 4;
  test.Thin(test.dy, 4, rng);
  ExpectPlainBits(test, 1);
}

TEST_P(LinearTest, DenseMatchesTheReferenceWhereNearlyAllValuesAreZero) {
  for (int seed = 0; seed < (TestsGpus() ? 2 : 12); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    const auto [rows, ins, outs] = std::array<std::array<int64_t, 3>, 3>{
        {{700, 37, 19}, {5, 1400, 40}, {12, 50, 830}}}[seed % 3];
    LinearCase test({.in_channels = ins, .out_channels = outs}, rows, rng);
    test.grain = seed < 6 ? 512 : 4;
    test.Thin(seed % 2 == 0 ? test.x : test.dy, 60, rng);
    if (seed >= 8)
      rng.Sprinkle(seed % 2 == 0 ? *rng.OneOf({&test.weights, &test.dy}) : test.x, 200,
                   {kInf, kNan});
    ExpectPlainBits(test, 2);
  }
}

TEST_P(LinearTest, KeptRowsGiveTheGradientOfAllAtOnce) {
  constexpr int64_t kRows = 24;
  for (int seed = 0; seed < (TestsGpus() ? 2 : 32); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Rng rng(seed);
    const Axis pixels{.in = 1 + seed / 16 * 12, .out = 1 + seed / 16 * 12};
    const Window window{pixels, {}, rng.OneOf({70, 131}), rng.OneOf({67, 100})};
    LinearCase test(window, kRows, rng);
    const std::unique_ptr<Linear> linear = *device().PrepareLinear(window, false);
    const std::unique_ptr<KeptRows> kept = linear->NewKeptRows(device(), window);
    ASSERT_OK(kept->Allocate(kRows + 5));
    std::vector<float>& sparse = seed % 2 == 0 ? test.x : test.dy;
    std::vector<float>& other = seed % 2 == 0 ? test.dy : test.x;
    // The second round must not see what the first one left.
    for (int round = 0; round < 2; ++round) {
      sparse = rng.Mixed(std::ssize(sparse));
      // In some cases a few rows have no zeros, or meet an infinity.
      const int64_t dense = seed % 8 / 2 == 1 ? std::ssize(sparse) / 8 : 0;
      for (int64_t i = dense; i < std::ssize(sparse); ++i)
        sparse[i] *= rng.Between(1, 90) == 1 ? 1 : 0;
      if (seed % 8 / 2 == 2) other.back() = kInf;
      for (int64_t row = 0; row < kRows; row += 6) {
        kept->Keep({row + 5, row + 11}, &test.x[row * window.in_size()],
                   &test.dy[row * window.out_size()]);
      }
      std::vector<float> dw(test.weights.size(), kUnwritten);
      std::vector<float> db(test.bias.size(), kUnwritten);
      const int shares = rng.OneOf({1, 2, 11});
      for (int i = 0; i < shares; ++i) {
        kept->ParameterGradients({5, kRows + 5}, test.grain, {i, shares}, dw.data(), db.data());
      }
      std::vector<float> plain_dw = dw;
      std::vector<float> plain_db = db;
      (*plain().PrepareLinear(window, false))
          ->ParameterGradients(kRows, test.grain, test.x.data(), test.dy.data(), {},
                               plain_dw.data(), plain_db.data());
      EXPECT_TRUE(SameBits(dw, plain_dw));
      EXPECT_TRUE(SameBits(db, plain_db));
    }
  }
}

TEST_P(LinearTest, IsCloseToBinary64) {
  Rng rng(4);
  const LinearCase test({.in_channels = 5000, .out_channels = 3}, 1, rng);
  const std::vector<float> y = test.Run(device(), 1)[0];
  for (int out = 0; out < 3; ++out) {
    double sum = test.bias[out];
    double magnitude = 0;
    for (int in = 0; in < 5000; ++in) {
      const double term = double{test.x[in]} * test.weights[in * 3 + out];
      sum += term;
      magnitude += std::abs(term);
    }
    EXPECT_NEAR(y[out], sum, magnitude * 0x1p-22);
  }
}

SAMESUM_ON_EVERY_DEVICE(LinearTest);

}  // namespace
}  // namespace samesum
