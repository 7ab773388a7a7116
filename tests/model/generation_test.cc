#include "model/generate/generation.h"

#include <map>

#include "formats/io/proto_json.h"
#include "model/generate/sampling.h"
#include "model/train/initial_state.h"
#include "tests/model/random_job.h"
#include "tests/model/trainer.h"
#include "tests/support/devices.h"

namespace samesum {
namespace {

constexpr const char* kTrainsAnyhow =
    R"(, "batch_size": 3, "optimizer": {"sgd": {"learning_rate": 0.3}})";

v1::GenerateSettings Sampling(const std::string& json) {
  v1::GenerateSettings settings;
  EXPECT_OK(ParseMessage("{" + json + "}", settings));
  return settings;
}

// How often each token is drawn, in so many rows.
std::map<int32_t, int> Draws(std::vector<float> shares, const std::string& settings,
                             int rows = 400) {
  for (float& share : shares) share = std::log(share);
  const v1::GenerateSettings parsed = Sampling(settings);
  std::map<int32_t, int> counts;
  for (int row = 0; row < rows; ++row) ++counts[ChooseToken(shares, parsed, row, 5)];
  return counts;
}

TEST(SamplingTest, TruncationKeepsTheFewestAndATieGoesToTheLowerToken) {
  const auto only = [](auto... tokens) {
    return ::testing::ElementsAre(::testing::Key(tokens)...);
  };
  for (const size_t size : {4, 1031}) {
    std::vector<float> halving = {0.5, 0.25, 0.125, 0.125};
    std::vector<float> even(4, 0.25);
    halving.resize(size, 1e-30F);
    even.resize(size, 1e-30F);
    EXPECT_THAT(Draws(halving, R"("temperature": 1, "top_p": 0.75)"), only(0, 1));
    EXPECT_THAT(Draws(halving, R"("temperature": 1, "top_p": 0.6)"), only(0, 1));
    EXPECT_THAT(Draws(halving, R"("temperature": 1, "top_p": 0.76)"), only(0, 1, 2));
    EXPECT_THAT(Draws(halving, R"("temperature": 1, "top_k": 3)"), only(0, 1, 2));
    EXPECT_THAT(Draws(halving, R"("temperature": 1, "top_k": 2, "top_p": 0.6)"), only(0));
    EXPECT_THAT(Draws(even, R"("temperature": 1, "top_p": 0.5)"), only(0, 1));
    EXPECT_THAT(Draws(even, R"("temperature": 0)"), only(0));
  }
}

TEST(SamplingTest, DrawsEachTokenByItsTemperedShare) {
  constexpr int kRows = 14'000;
  std::map<int32_t, int> counts = Draws({1, 3, 2}, R"("temperature": 0.5, "seed": 9)", kRows);
  for (const auto& [token, expected] : {std::pair{0, 1000}, {1, 9000}, {2, 4000}})
    EXPECT_NEAR(counts[token], expected, 4 * std::sqrt(expected));
}

class GenerationTest : public DeviceTest {
 protected:
  static Tensors Finish(Decoder& decoder, const Generation::Start& start) {
    Generation generation = Must(Generation::Create(decoder, start));
    while (!generation.done()) EXPECT_OK(generation.Advance());
    return generation.Take();
  }

  // After a step, so that no adapter is zero. Returns a digest of the sample.
  static uint64_t ExpectTheBitsOfTraining(const Graph& graph, int threads) {
    constexpr int64_t kNew = 3;
    const int64_t length = graph.input().size();
    Rng rng(1);
    Trainer trainer(graph, bare_device(), threads, Must(InitialState(graph, {})));
    trainer.Step(Batch::All(RandomExamples(rng, graph, 2)));
    const auto decoder = Must(Decoder::Create(graph.job, bare_device(), trainer.team));
    decoder->SetWeights([&](int parameter) { return trainer.replica->weights(parameter); });

    const std::vector<int64_t> lengths = {length - kNew, 1, length / 2};
    std::vector<float> texts(3 * length, kNoToken);
    for (int64_t row = 0; row < 3; ++row)
      std::generate_n(&texts[row * length], lengths[row], [&] { return rng.Between(0, 22); });
    Generation::Start start{
        Sampling(R"("tokens": 3, "temperature": 2, "logits": true, "ignore_eos": true)"), 7,
        Must(CheckPrompts(graph, Tensor::FromFloats({3, length}, texts), kNew))};
    const Tensors sample = Finish(*decoder, start);
    const std::vector<float> tokens = sample.at("tokens").ToFloats();

    std::vector<float> targets(3 * length, -100);
    std::ranges::replace(texts, kNoToken, 0);
    const auto before = [&](int64_t i) {
      return i / kNew * length + lengths[i / kNew] + i % kNew - 1;
    };
    for (int64_t i = 0; i < 3 * kNew; ++i) texts[before(i) + 1] = targets[before(i)] = tokens[i];
    const Examples examples{Tensor::FromFloats({3, length}, texts),
                            Tensor::FromFloats({3, length}, targets)};
    const std::vector<float> logits = Must(trainer.replica->Predict(examples.inputs)).ToFloats();

    // A row by itself, taken up again after its first token.
    start = {start.settings, 9, start.prompts.Rows({2, 3}),
             Tensor::FromFloats({1, 1}, {tokens[2 * kNew]})};
    EXPECT_EQ(Finish(*decoder, start).at("tokens").ToFloats(),
              std::vector(tokens.end() - 2, tokens.end()));

    trainer.replica->KeepLogProbs();
    trainer.Step(Batch::All(examples));
    const std::vector<float> log_probs = trainer.replica->log_probs()->ToFloats();
    std::vector<float> wanted_logits;
    std::vector<float> wanted_log_probs;
    for (int64_t i = 0; i < 3 * kNew; ++i) {
      std::copy_n(&logits[before(i) * 23], 23, std::back_inserter(wanted_logits));
      wanted_log_probs.push_back(log_probs[before(i)]);
    }
    EXPECT_TRUE(SameBits(sample.at("logits").ToFloats(), wanted_logits));
    EXPECT_TRUE(SameBits(sample.at("log_probs").ToFloats(), wanted_log_probs));
    return DigestArray(wanted_log_probs);
  }
};

TEST_P(GenerationTest, HasTheBitsOfPredictAndOfTheStep) {
  const char* const lora = R"(, "dropout": 0, "lora": {"rank": 2, "targets": ["all-linear"]})";
  EXPECT_EQ(ExpectTheBitsOfTraining(TinyGpt2(lora, kTrainsAnyhow), 2), 0xd693eb6086e62c7bU);
  EXPECT_EQ(ExpectTheBitsOfTraining(TinyLlama(R"("model_type": "qwen2")", lora, kTrainsAnyhow), 1),
            0x55c42c369f6866f2U);
  EXPECT_EQ(ExpectTheBitsOfTraining(TinyLlama(R"("model_type": "qwen3")", "", kTrainsAnyhow), 3),
            0x551dde7185714903U);
}

TEST_P(GenerationTest, HasThemInBlock16) {
  const std::string job = kTrainsAnyhow + std::string(R"(, "precision": "block16")");
  const char* const lora = R"(, "dropout": 0, "lora": {"rank": 2, "targets": ["all-linear"]})";
  EXPECT_EQ(ExpectTheBitsOfTraining(TinyGpt2(lora, job), 2), 0x02e2ef215096bf24U);
  EXPECT_EQ(ExpectTheBitsOfTraining(TinyLlama(R"("model_type": "qwen3")", "", job), 3),
            0x63ce4979d9278b1fU);
}

TEST_P(GenerationTest, HasThemAlsoWhereAPromptIsCutIntoChunks) {
  ExpectTheBitsOfTraining(TinyLlama(R"("model_type": "mistral", "sliding_window": 70)", "",
                                    kTrainsAnyhow, TestsGpus() ? 9 : 259),
                          2);
}

SAMESUM_ON_EVERY_DEVICE(GenerationTest);

TEST(RecomputeTest, KeepsOneValueOfEachBlock) {
  using enum PassPlan::Again;
  const Graph graph = TinyLlama(R"("model_type": "llama")", "", kTrainsAnyhow);
  v1::Job deeper = graph.job;
  std::string& config = *deeper.mutable_model()->mutable_config_json();
  config.replace(config.find("layers\": 2"), 10, "layers\": 12");
  const auto floats = [](const Graph& of, bool recompute) {
    return PassPlan(of, FastestCpu(), PassPlan::kTraining, recompute ? kBlocks : kNothing)
        .floats_per_row();
  };
  // Ten more layers have twenty more blocks.
  constexpr int64_t kResiduals = int64_t{20} * 7 * 11;
  EXPECT_LE(floats(Must(Graph::Build(deeper)), true) - floats(graph, true), kResiduals * 5 / 4);
  EXPECT_GE(floats(Must(Graph::Build(deeper)), false) - floats(graph, false), kResiduals * 5);
}

TEST(RecomputeTest, KeepsNoOutputOfANormOrAnActivation) {
  const Graph graph = TinyLlama(R"("model_type": "llama")", "", kTrainsAnyhow);
  v1::Job deeper = graph.job;
  std::string& config = *deeper.mutable_model()->mutable_config_json();
  config.replace(config.find("layers\": 2"), 10, "layers\": 12");
  const auto floats = [](const Graph& of) {
    return PassPlan(of, FastestCpu(), PassPlan::kTraining, PassPlan::Again::kCheapValues)
        .floats_per_row();
  };
  // For each token: two residuals, q, k, v, attention's output and its softmaxes, gate and up.
  constexpr int64_t kKept = 2 * 11 + (24 + 12 + 12) + 24 + 3 * 4 + 2 * 13;
  EXPECT_EQ(floats(Must(Graph::Build(deeper))) - floats(graph), 10 * 7 * kKept);
}

TEST(LayoutTest, WhatIsFrozenHasNoPlaceInTheSums) {
  const Layout layout(
      TinyLlama(R"("model_type": "qwen2")", R"(, "frozen": ["*.weight"])", kTrainsAnyhow));
  // The loss, and two layers' biases of 24, 12 and 12, each in whole cache lines.
  EXPECT_EQ(layout.size, 16 + 2 * (32 + 16 + 16));
}

}  // namespace
}  // namespace samesum
