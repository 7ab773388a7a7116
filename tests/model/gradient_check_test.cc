#include "model/checks/gradient_check.h"

#include "kernels/isa.h"
#include "model/train/initial_state.h"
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
class FaultyOperator final : public ops::Operator {
 public:
  explicit FaultyOperator(ops::OperatorPointer sound)
      : Operator(sound->signature()), sound_(std::move(sound)) {}

  void Forward(const ops::Call& call) const override { sound_->Forward(call); }
  void InputGradients(const ops::Call& call) const override {
    sound_->InputGradients(call);
    FastestCpu().Multiply(call.input_gradients[0].size(), 1.01F, call.input_gradients[0].floats());
  }
  ops::WideCall::Array Wide(const ops::WideCall& call) const override { return sound_->Wide(call); }

 private:
  const ops::OperatorPointer sound_;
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
    Rng rng(seed);
    const Graph graph = RandomGraph(rng);
    EXPECT_EQ(Failures(graph, RandomExamples(rng, graph, 3), {.probes = 6}), "") << "seed " << seed;
  }
}

TEST(GradientCheckTest, PassesTransformersAndNorms) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    Rng rng(seed);
    const Graph graph = RandomDeepGraph(rng);
    EXPECT_EQ(Failures(graph, RandomExamples(rng, graph, 3), {.probes = 4}), "") << "seed " << seed;
  }
}

TEST(GradientCheckTest, PassesLlamaAndItsKin) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    Rng rng(seed);
    const Graph graph =
        RandomLlama(rng, R"(, "batch_size": 3, "optimizer": {"sgd": {"learning_rate": 1}})");
    EXPECT_EQ(Failures(graph, RandomExamples(rng, graph, 3), {.probes = 4}), "") << "seed " << seed;
  }
}

TEST(GradientCheckTest, RaisesNoAlarmOnKinksOrWhereAllIsSaturated) {
  Rng rng(1);
  for (const char* layer : kActivations) {
    for (const char* loss :
         {"softmax_cross_entropy", "sigmoid_cross_entropy", "mean_squared_error"}) {
      // With inputs and biases of zero, every unit sits on its kink, and all are tied.
      for (const float scale : {0.0F, 1e-12F, 40.0F, 3000.0F}) {
        const Graph graph = Around(layer, loss);
        Examples examples = RandomExamples(rng, graph, 2);
        std::vector<float> inputs = examples.inputs.ToFloats();
        FastestCpu().Multiply(std::ssize(inputs), scale, inputs.data());
        examples.inputs = Tensor::FromFloats(examples.inputs.shape, inputs);
        EXPECT_EQ(Failures(graph, examples), "") << layer << ", " << loss << ", scale " << scale;
      }
    }
  }
}

TEST(GradientCheckTest, CatchesAWrongBackwardPassAndOnlyWhatItReaches) {
  Rng rng(2);
  for (const char* layer : kActivations) {
    Graph graph = Around(layer, "softmax_cross_entropy");
    graph.nodes[2].op = std::make_shared<FaultyOperator>(graph.nodes[2].op);
    EXPECT_EQ(Failures(graph, RandomExamples(rng, graph, 6)), "a.weight a.bias input ") << layer;
  }
}

}  // namespace
}  // namespace samesum
