#include "model/check/gradient_check.h"

#include "kernels/isa.h"
#include "model/initial_state.h"
#include "tests/model/random_job.h"

namespace samesum {
namespace {

// The names of the tensors that fail.
std::string Failures(const Graph& graph, const Examples& examples,
                     const CheckOptions& options = {}) {
  Team team(1);
  const Tensors weights = Must(InitialState(graph, {})).Weights();
  std::string names;
  for (const TensorCheck& tensor :
       Must(CheckGradients(graph, FastestCpu(), weights, examples, team, options)).tensors) {
    if (!tensor.passed()) names += tensor.name + " ";
  }
  return names;
}

// Its input gradient is 1% too large.
class FaultyLayer final : public Layer {
 public:
  FaultyLayer(std::unique_ptr<Layer> sound, int64_t size) : sound_(std::move(sound)), size_(size) {}

  Needs needs() const override { return sound_->needs(); }
  void Forward(Rows rows, std::span<const float* const> x, float* y) const override {
    sound_->Forward(rows, x, y);
  }
  void InputGradient(Rows rows, const float* x, const float* y, const float* dy,
                     float* dx) const override {
    sound_->InputGradient(rows, x, y, dy, dx);
    FastestCpu().Multiply(rows.count * size_, 1.01F, dx);
  }

 private:
  const std::unique_ptr<Layer> sound_;
  const int64_t size_;
};

Graph Around(const std::string& layer, const std::string& loss) {
  return Must(Graph::Build(JobFrom(absl::StrFormat(
      R"({"input_shape": [5], "loss": "%s", "optimizer": {"sgd": {"learning_rate": 1}}, "batch_size": 6,
          "layers": [{"name": "a", "dense": {"units": 9}}, {%s}, {"name": "b", "dense": {"units": 3}}]})",
      loss, layer))));
}

const char* const kActivations[] = {R"("relu": {})",
                                    R"("tanh": {})",
                                    R"("sigmoid": {})",
                                    R"("softplus": {})",
                                    R"("top_k": {"k": 3})",
                                    R"("leaky_relu": {})",
                                    R"("dropout": {"rate": 0.5})"};

TEST(GradientCheckTest, PassesRandomGraphs) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const Graph graph = RandomGraph(dice);
    EXPECT_EQ(Failures(graph, RandomExamples(dice, graph, 3), {.probes = 6}), "")
        << "seed " << seed;
  }
}

TEST(GradientCheckTest, RaisesNoAlarmOnKinksOrWhereAllIsSaturated) {
  Dice dice(1);
  for (const char* layer : kActivations) {
    for (const char* loss :
         {"softmax_cross_entropy", "sigmoid_cross_entropy", "mean_squared_error"}) {
      // With inputs and biases of zero, every unit sits on its kink, and all are tied.
      for (const float scale : {0.0F, 1e-12F, 40.0F, 3000.0F}) {
        const Graph graph = Around(layer, loss);
        Examples examples = RandomExamples(dice, graph, 2);
        std::vector<float> inputs = examples.inputs.ToFloats();
        FastestCpu().Multiply(std::ssize(inputs), scale, inputs.data());
        examples.inputs = Tensor::FromFloats(examples.inputs.shape, inputs);
        EXPECT_EQ(Failures(graph, examples), "") << layer << ", " << loss << ", scale " << scale;
      }
    }
  }
}

TEST(GradientCheckTest, CatchesAWrongBackwardPassAndOnlyWhatItReaches) {
  Dice dice(2);
  const auto tamper = [](Layers& layers) {
    layers[2] = std::make_unique<FaultyLayer>(std::move(layers[2]), 9);
  };
  for (const char* layer : kActivations) {
    const Graph graph = Around(layer, "softmax_cross_entropy");
    EXPECT_EQ(Failures(graph, RandomExamples(dice, graph, 6), {.tamper = tamper}),
              "a.weight a.bias input ")
        << layer;
  }
}

}  // namespace
}  // namespace samesum
