#ifndef SAMESUM_TESTS_MODEL_RANDOM_JOB_H_
#define SAMESUM_TESTS_MODEL_RANDOM_JOB_H_

#include <absl/strings/str_join.h>

#include "model/examples.h"
#include "tests/support/files.h"

namespace samesum {

// A small graph with every kind of layer, residual branches, and an odd batch.
inline Graph RandomGraph(Dice& dice) {
  const int64_t channels = dice.Between(1, 5);
  std::vector<std::string> layers;
  std::vector<std::string> same_shape = {"input"};
  const auto add = [&](const std::string& body, bool keeps_shape) {
    const std::string name = absl::StrFormat("n%d", layers.size());
    layers.push_back(absl::StrFormat(R"({"name": "%s", %s})", name, body));
    if (!keeps_shape) same_shape.clear();
    same_shape.push_back(name);
  };
  const auto earlier = [&] { return same_shape[dice.Between(0, std::ssize(same_shape) - 1)]; };
  const auto add_some = [&](const std::string& linear) {
    for (int64_t i = dice.Between(1, 6); i > 0; --i) {
      const std::string pair = absl::StrFormat(R"("%s", "%s")", earlier(), same_shape.back());
      add(dice.OneOf<std::string>(
              {linear, linear, R"("relu": {})", R"("sigmoid": {})", R"("softplus": {})",
               R"("tanh": {})", R"("leaky_relu": {"slope": 0.2})", R"("relu": {"threshold": 0.25})",
               R"("dropout": {"rate": 0.3})", R"("top_k": {"k": 1})",
               R"("add": {}, "inputs": [)" + pair + "]",
               R"("add": {}, "inputs": [)" + pair + R"(, ")" + earlier() + "\"]"}),
          true);
    }
  };
  add_some(absl::StrFormat(R"("conv2d": {"filters": %d, "kernel": [%d, %d], "padding": "same"})",
                           channels, dice.Between(1, 3), dice.Between(1, 3)));
  if (dice.Between(0, 1) == 1) add(R"("avg_pool": {"window": [2, 1]})", false);
  if (dice.Between(0, 1) == 1)
    add(R"("max_pool": {"window": [2, 3], "stride": [1, 2], "pad": [1, 1]})", false);
  add(R"("flatten": {})", false);
  const std::string dense = absl::StrFormat(
      R"("dense": {"units": %d, "bias": %s, "normalize": %s})", dice.OneOf({2, 7, 70}),
      dice.OneOf({"true", "false"}), dice.OneOf({"true", "false", "false"}));
  add(dense, false);
  add_some(dense);
  return Must(Graph::Build(JobFrom(absl::StrFormat(
      R"({"seed": %d, "input_shape": [%d, %d, %d], "layers": [%s], "loss": "%s",
          "optimizer": {"%s": {"learning_rate": 0.001}%s}, "batch_size": %d, "grain": %d})",
      dice.Between(0, 999), dice.Between(2, 5), dice.Between(1, 5), channels,
      absl::StrJoin(layers, ","),
      dice.OneOf({"softmax_cross_entropy", "sigmoid_cross_entropy", "sum_squared_error",
                  "mean_squared_error"}),
      dice.OneOf({"sgd", "adam", "adamw"}),
      dice.OneOf({"", R"(, "clip_norm": 0.5, "schedule": {"warmup_steps": 9})"}),
      dice.Between(1, 45), dice.OneOf({1, 1, 2, 4, 16})))));
}

inline Examples RandomExamples(Dice& dice, const Graph& graph, int64_t rows) {
  std::vector<float> targets(rows * graph.target_size());
  for (float& target : targets) target = static_cast<float>(dice.Between(0, 1));
  const int64_t size = graph.input().size();
  return Must(Examples::Check(graph, Tensor::FromFloats({rows, size}, dice.Mixed(rows * size, 3)),
                              "x", Tensor::FromFloats({rows, graph.target_size()}, targets), "y"));
}

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_RANDOM_JOB_H_
