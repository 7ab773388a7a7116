// Parameters that are tied, frozen, grouped or statistics, and the steps of a model of tokens.

#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "model/train/initial_state.h"
#include "tests/model/random_job.h"
#include "tests/model/trainer.h"
#include "tests/support/devices.h"

namespace samesum {
namespace {

Tensor Ints(Shape shape, std::vector<int32_t> values) {
  return {v1::I32, std::move(shape), Bytes::Own(std::move(values))};
}

std::vector<float> WeightsOf(Trainer& trainer, const std::string& name) {
  return Must(trainer.replica->Save()).Weights().at(name).ToFloats();
}

class ParametersTest : public DeviceTest {};

TEST_P(ParametersTest, AGrainWithNothingCountedAddsNothingToTheMean) {
  const Graph graph = Must(Graph::Build(
      JobFrom(R"({"input_shape": [1], "loss": "token_cross_entropy", "batch_size": 3, "grain": 1,
      "optimizer": {"sgd": {"learning_rate": 1}}, "layers": [{"name": "t", "embedding": {"vocabulary": 3, "units": 2}}]})")));
  Trainer trainer(
      graph, bare_device(), 2,
      Must(InitialState(graph,
                        Tensors{{"t.weight", Tensor::FromFloats({3, 2}, std::vector<float>(6))}})));
  const auto step = [&](std::vector<int32_t> targets) {
    return trainer.Step(Batch::All(
        Must(Examples::CheckSubmitted(graph, {{"inputs", Ints({3, 1}, {0, 1, 2})},
                                              {"targets", Ints({3, 1}, std::move(targets))}}))));
  };
  EXPECT_TRUE(SameBits({step({-100, -100, -100}).loss()}, {0.0F}));
  EXPECT_EQ(step({-100, -100, 1}).loss(), 0.69314718F);
  EXPECT_TRUE(SameBits(WeightsOf(trainer, "t.weight"), {0, 0, 0, 0, -0.5F, 0.5F}));
}

TEST_P(ParametersTest, ATiedTensorGetsTheGradientsOfAllItsReaders) {
  const Graph graph = Must(
      Graph::Build(JobFrom(R"({"input_shape": [1], "loss": "sum_squared_error", "batch_size": 1,
      "optimizer": {"sgd": {"learning_rate": 1}}, "layers": [{"name": "t", "embedding": {"vocabulary": 2, "units": 1}},
      {"dense": {"units": 2, "transposed": true}, "tied_to": "t"}]})")));
  ASSERT_EQ(graph.parameters.size(), 1);
  Trainer trainer(
      graph, bare_device(), 1,
      Must(InitialState(graph, Tensors{{"t.weight", Tensor::FromFloats({2, 1}, {1, 2})}})));
  // The logits are [1, 2], so their gradient is [10, 1].
  trainer.Step(Batch::All(Must(Examples::Check(graph, Ints({1, 1}, {0}), "x",
                                               Tensor::FromFloats({1, 2}, {-4, 1.5F}), "y"))));
  EXPECT_TRUE(SameBits(WeightsOf(trainer, "t.weight"), {1 - 22, 2 - 1}));
}

TEST_P(ParametersTest, AGroupSparesItsTensorsFromDecay) {
  const Graph graph = Must(
      Graph::Build(JobFrom(R"({"input_shape": [1], "loss": "sum_squared_error", "batch_size": 1,
      "optimizer": {"adamw": {"learning_rate": 0.5, "weight_decay": 0.5}, "groups": [{"tensors": ["*.bias"], "weight_decay": 0}]},
      "layers": [{"name": "d", "dense": {"units": 1}}]})")));
  Trainer trainer(graph, bare_device(), 1,
                  Must(InitialState(graph, Tensors{{"d.weight", Tensor::FromFloats({1, 1}, {2})},
                                                   {"d.bias", Tensor::FromFloats({1}, {1})}})));
  trainer.Step(Batch::All({Tensor::FromFloats({1, 1}, {1}), Tensor::FromFloats({1, 1}, {3})}));
  EXPECT_EQ(WeightsOf(trainer, "d.weight")[0], 1.5F);
  EXPECT_EQ(WeightsOf(trainer, "d.bias")[0], 1);
}

TEST_P(ParametersTest, AGroupHasItsOwnLearningRate) {
  const Graph graph = Must(
      Graph::Build(JobFrom(R"({"input_shape": [1], "loss": "sum_squared_error", "batch_size": 1,
      "optimizer": {"sgd": {"learning_rate": 1}, "groups": [{"tensors": ["d.b*"], "learning_rate": 0.25}, {"tensors": ["*"], "learning_rate": 0.5}]},
      "layers": [{"name": "d", "dense": {"units": 1}}]})")));
  Trainer trainer(graph, bare_device(), 1,
                  Must(InitialState(graph, Tensors{{"d.weight", Tensor::FromFloats({1, 1}, {0})},
                                                   {"d.bias", Tensor::FromFloats({1}, {0})}})));
  trainer.Step(Batch::All({Tensor::FromFloats({1, 1}, {1}), Tensor::FromFloats({1, 1}, {4})}));
  EXPECT_EQ(WeightsOf(trainer, "d.weight")[0], 4);
  EXPECT_EQ(WeightsOf(trainer, "d.bias")[0], 2);
}

TEST_P(ParametersTest, WhatIsFrozenStaysAndHasNoState) {
  const Graph graph =
      TinyGpt2(R"(, "frozen": ["*wte*", "*.0.*"])",
               R"(, "batch_size": 2, "optimizer": {"adamw": {"learning_rate": 0.1}})");
  const Checkpoint start = Must(InitialState(graph, {}));
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, 2);
  for (const int64_t large_bytes : {INT64_MAX, int64_t{0}}) {
    Trainer trainer(graph, bare_device(), 2, start, {.large_state_bytes = large_bytes});
    trainer.Step(Batch::All(examples));
    const Tensors after = Must(trainer.replica->Save()).tensors;
    for (const Parameter& parameter : graph.parameters) {
      const std::string name = "weights/" + parameter.name;
      EXPECT_EQ(after.at(name).bytes.view() == start.tensors.at(name).bytes.view(),
                parameter.frozen)
          << name;
      EXPECT_EQ(after.contains("optimizer/m/" + parameter.name), !parameter.frozen) << name;
    }
  }
}

TEST_P(ParametersTest, RunningStatisticsMoveByTheMeanOfTheGrainsChanges) {
  const Graph graph = Must(Graph::Build(
      JobFrom(R"({"input_shape": [1], "loss": "sum_squared_error", "batch_size": 4, "grain": 2,
      "optimizer": {"adamw": {"learning_rate": 0}, "clip_norm": 1e-3}, "layers": [{"name": "n", "batch_norm": {"momentum": 0.5, "epsilon": 0.5}}]})")));
  for (const int64_t large_bytes : {INT64_MAX, int64_t{0}}) {
    Trainer trainer(graph, bare_device(), 2, Must(InitialState(graph, {})),
                    {.large_state_bytes = large_bytes});
    // The grains have means of 2 and 10, and unbiased variances of 2 and 32.
    trainer.Step(Batch::All(
        {Tensor::FromFloats({4, 1}, {1, 3, 6, 14}), Tensor::FromFloats({4, 1}, {5, 5, 5, 5})}));
    EXPECT_EQ(WeightsOf(trainer, "n.running_mean")[0], 3);
    EXPECT_EQ(WeightsOf(trainer, "n.running_var")[0], 9);
    EXPECT_FLOAT_EQ(Must(trainer.replica->Predict(Tensor::FromFloats({1, 1}, {22}))).ToFloats()[0],
                    19 / std::sqrt(9.5F));
  }
}

TEST_P(ParametersTest, RunningStatisticsAreAMeanOverRowsHoweverManyTokensCount) {
  const Graph graph = Must(Graph::Build(
      JobFrom(R"({"input_shape": [3], "loss": "token_cross_entropy", "batch_size": 2, "grain": 2,
      "optimizer": {"sgd": {"learning_rate": 0}}, "layers": [
      {"name": "e", "embedding": {"vocabulary": 2, "units": 2}}, {"name": "n", "batch_norm": {"momentum": 1}}]})")));
  const Tensor zeros = Tensor::FromFloats({2, 3}, std::vector<float>(6));
  for (const float last : {0.0F, -100.0F}) {
    Trainer trainer(graph, bare_device(), 1, Must(InitialState(graph, {})));
    trainer.Step(Batch::All({zeros, Tensor::FromFloats({2, 3}, {0, 1, last, 1, 0, last})}));
    EXPECT_FLOAT_EQ(WeightsOf(trainer, "n.running_mean")[1], WeightsOf(trainer, "e.weight")[1]);
  }
}

TEST_P(ParametersTest, ANanIsTracedToItsOperatorAndToken) {
  const Graph graph = TinyGpt2(R"(, "dropout": 0)",
                               R"(, "batch_size": 3, "optimizer": {"sgd": {"learning_rate": 1}})");
  Tensors weights = Must(InitialState(graph, {})).Weights();
  // Each is finite, but not their sum: of token 5 and position 4.
  for (const auto& [name, line] :
       {std::pair{"transformer.wte.weight", 5}, {"transformer.wpe.weight", 4}}) {
    std::vector<float> values = weights.at(name).ToFloats();
    values[line * 15 + 2] = 3e38F;
    weights[name] = Tensor::FromFloats(weights.at(name).shape, values);
  }
  std::vector<int32_t> tokens(21, 1);
  tokens[7 + 4] = 5;
  const Examples examples = Must(Examples::CheckSubmitted(
      graph, {{"inputs", Ints({3, 7}, tokens)}, {"targets", Ints({3, 7}, tokens)}}));
  for (const bool shared : {false, true}) {
    Trainer trainer(graph, bare_device(), 2, Must(InitialState(graph, weights)),
                    {.shared_passes = shared});
    EXPECT_EQ(
        SourceText(trainer.Step(Batch::All(examples)).source()),
        R"(the forward pass of layer "transformer.wpe" has 0 NaN, 1 +Inf and 0 -Inf in the output, at row 1 (token 4))");
  }
}

SAMESUM_ON_EVERY_DEVICE(ParametersTest);

TEST(LayoutTest, ALargeModelsMemoryDoesNotGrowWithItsThreads) {
  v1::Job job = JobFrom(
      R"({"model": {"sequence_length": 256}, "batch_size": 8, "optimizer": {"adamw": {"learning_rate": 1}}})");
  job.mutable_model()->set_config_json(R"({"model_type": "gpt2"})");
  const Graph graph = Must(Graph::Build(job));
  ASSERT_EQ(graph.parameter_count(), 124'439'808);
  const Layout layout(graph);
  const auto program = Must(Program::Create(graph, FastestCpu(), {layout.shared}));
  const auto sizes = [&](int threads) {
    return StepSizes(layout, *program, threads, 0, ReplicaOptions().large_state_bytes);
  };
  EXPECT_LT(sizes(2).pass_rows, 8);
  EXPECT_EQ(sizes(16).memory_bytes, sizes(2).memory_bytes);
}

}  // namespace
}  // namespace samesum
