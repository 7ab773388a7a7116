#include "model/graph/graph.h"

#include "model/data/examples.h"
#include "model/train/initial_state.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A good job, with the fields of `change` in place of its own.
absl::StatusOr<Graph> GraphWith(const std::string& change) {
  v1::Job job = JobFrom(R"({"input_shape": [4, 6, 2], "batch_size": 8,
      "layers": [{"flatten": {}}, {"name": "out", "dense": {"units": 3}}],
      "loss": "softmax_cross_entropy", "optimizer": {"sgd": {"learning_rate": 0.1}}})");
  const v1::Job other = JobFrom("{" + change + "}");
  if (!other.layers().empty()) job.clear_layers();
  if (!other.input_shape().empty()) job.clear_input_shape();
  job.MergeFrom(other);
  return Graph::Build(job);
}

TEST(GraphTest, TheDefaultGrainFollowsTheBatch) {
  for (const auto& [batch, grain] :
       {std::pair{1, 1}, {31, 1}, {32, 2}, {255, 8}, {256, 16}, {99999, 256}}) {
    EXPECT_EQ(Must(GraphWith("\"batch_size\": " + std::to_string(batch))).job.grain(), grain);
  }
}

TEST(GraphTest, NamesTheFieldAndTheRule) {
  const std::pair<std::string, std::string> cases[] = {
      {R"("grain": 3)", "grain: must be a power of two"},
      {R"("batch_size": -1)", "batch_size: must be from 1"},
      {R"("epochs": 0)", "epochs: must be at least 1"},
      {R"("numerics_version": 9)", "numerics_version: is 9"},
      {R"("input_shape": [2, 0])", "input_shape: every size"},
      {R"("input_shape": [65536, 65536])", "the limit is"},
      {R"("data": {"inputs": "x"})", "data.targets: is missing"},
      {R"("data": {"divide_by": 0})", "data.divide_by: must be"},
      {R"("optimizer": {"adam": {"learning_rate": 1, "epsilon": 1e-50}})", "adam.epsilon: must"},
      {R"("optimizer": {"sgd": {"momentum": 1}})", "sgd.momentum: must"},
      {R"("layers": [{"relu": {}}])", "none has weights"},
      {R"("layers": [{"dense": {"units": 3}}])", "loss: softmax_cross_entropy needs"},
      {R"("layers": [{"conv2d": {"filters": 1, "kernel": [5, 1]}}])",
       "layers[0].conv2d.kernel: [5, 1] does not fit"},
      {R"("layers": [{"flatten": {}}, {"avg_pool": {"window": [1, 1]}}])",
       "layers[1].avg_pool: needs an input"},
      {R"("layers": [{"name": "a", "relu": {}}, {"name": "a", "relu": {}}])", "layers[1].name"},
      {R"("layers": [{"inputs": ["later"], "relu": {}}])", "layers[0].inputs"},
      {R"("layers": [{"relu": {}}, {"inputs": ["input"], "relu": {}}])", "no layer reads"},
      {R"("layers": [{"flatten": {}}, {"inputs": ["input", "flatten_1"], "add": {}}])",
       "one shape"},
      {R"("frozen": ["*"])", "frozen: leaves no tensor to train"},
      {R"("frozen": ["head.*"])", "names no tensor"},
      {R"("layers": [{"dense": {"units": 2}, "tied_bias": true}])", "goes with `tied_to`"},
      {R"("layers": [{"name": "a", "dense": {"units": 2, "bias": false}},
                     {"dense": {"units": 2}, "tied_to": "a", "tied_bias": true}])",
       "need a bias of one shape"},
      {R"("layers": [{"conv2d": {"filters": 3, "kernel": [1, 1], "groups": 2}}])",
       "conv2d.groups: 2 must divide"},
      {R"("layers": [{"conv2d": {"filters": 2, "kernel": [1, 1], "groups": 0}}])",
       "conv2d.groups: must be at least 1"},
      {R"("layers": [{"view": {"shape": [47]}}])", "must hold all of [4, 6, 2]"},
      {R"("layers": [{"view": {"shape": [6], "sizes": [2, 2]}}])", "view.sizes: must be"},
      {R"("layers": [{"view": {"shape": [3, 3], "strides": [1]}}])", "needs one for each"},
      {R"("layers": [{"view": {"shape": [3, 3], "strides": [2, 1]}}])", "step past all"},
      {R"("layers": [{"view": {"shape": [3], "strides": [-1], "offset": 9}}])", "step past all"},
      {R"("layers": [{"view": {"shape": [3], "strides": [2], "offset": 44}}])", "to value 48"},
      {R"("layers": [{"gather": {"indices": [0, 4]}}])", "each from 0 to 3"},
      {R"("layers": [{"pad": {"before": [1, 1]}}])", "pad.before: needs a count"},
      {R"("layers": [{"inputs": ["input", "input"], "concat": {"axis": 3}}])", "has no axis 3"},
      {R"("layers": [{"flatten": {}}, {"inputs": ["input", "flatten_1"], "concat": {}}])",
       "may differ only along axis 0"},
      {R"("layers": [{"inputs": ["input", "input"], "matmul": {}}])", "[..., k, n], not"},
      {R"("layers": [{"multiply": {}}])", "multiply: takes two"},
      {R"("layers": [{"parameter": {}}])", "parameter.shape: is missing"},
      {R"("layers": [{"clamp": {"min": 1, "max": 1}}])", "must be below"},
      {R"("layers": [{"affine": {"offset": 1e39}}])", "must be finite"},
  };
  for (const auto& [change, error] : cases)
    EXPECT_THAT(ErrorOf(GraphWith(change)), HasSubstr(error));
}

TEST(ExamplesTest, TakesLabelsAsNumbersAColumnOrOneHot) {
  const Graph graph = Must(GraphWith(""));
  for (const Tensor& labels : {Tensor::FromFloats({2}, {2, 0}), Tensor::FromFloats({2, 1}, {2, 0}),
                               Tensor::FromFloats({2, 3}, {0, 0, 1, 1, 0, 0})}) {
    EXPECT_THAT(Must(CheckTargets(graph, labels, 2)).ToFloats(), ElementsAre(2, 0));
  }
  for (const float label : {3.0F, -1.0F, 0.5F, kNan}) {
    EXPECT_THAT(ErrorOf(CheckTargets(graph, Tensor::FromFloats({2}, {0, label}), 2)),
                HasSubstr("row 1 has the label"));
  }
}

TEST(ExamplesTest, RefusesChannelsFirst) {
  const Graph graph = Must(GraphWith(""));
  EXPECT_OK(CheckInputs(graph, Tensor::FromFloats({1, 48}, std::vector<float>(48))));
  EXPECT_THAT(ErrorOf(CheckInputs(graph, Tensor::FromFloats({1, 2, 4, 6}, std::vector<float>(48)))),
              HasSubstr("input_shape is [4, 6, 2]"));
}

TEST(SamplerTest, EachEpochTakesEveryRowOnceInANewOrder) {
  std::vector<float> rows(19);
  std::iota(rows.begin(), rows.end(), 0);
  const Tensor inputs = Tensor::FromFloats({19, 1}, rows);
  Sampler sampler(Must(GraphWith(R"("data": {"shuffle": true})")).job, {inputs});
  Graph one_value;
  one_value.nodes.emplace_back().shape = {1};
  std::vector<float> epochs[2];
  for (int step = 1; step <= 6; ++step) {
    const Batch batch = sampler.BatchOf(step);
    EXPECT_EQ(batch.rows(), step % 3 == 0 ? 3 : 8);
    std::vector<float>& epoch = epochs[(step - 1) / 3];
    epoch.resize(epoch.size() + batch.rows());
    batch.Gather(one_value, Side::kInputs, {0, batch.rows()}, &epoch[epoch.size() - batch.rows()]);
  }
  EXPECT_NE(epochs[0], epochs[1]);
  for (const auto& epoch : epochs) EXPECT_THAT(epoch, ::testing::UnorderedElementsAreArray(rows));
}

TEST(InitialStateTest, GivenWeightsMustBeExactlyTheModels) {
  const Graph graph = Must(GraphWith(""));
  const Tensors good = Must(InitialState(graph, std::nullopt)).Weights();
  const auto error_with = [&](const std::string& name, const Tensor& tensor) {
    Tensors given = good;
    given[name] = tensor;
    return ErrorOf(InitialState(graph, given));
  };
  EXPECT_THAT(error_with("out.bias", Tensor::FromFloats({3}, {0, kInf, 0})),
              HasSubstr("element 1"));
  EXPECT_THAT(error_with("out.bias", Tensor::FromFloats({1}, {0})), HasSubstr("needs [3]"));
  EXPECT_THAT(error_with("spare", Tensor::FromFloats({1}, {0})), HasSubstr("belongs to no layer"));
  EXPECT_THAT(ErrorOf(InitialState(graph, Tensors())), HasSubstr("out.weight"));
}

}  // namespace
}  // namespace samesum
