// Which kernels a GPU's products take.

#include <gmock/gmock.h>

#include <cstring>
#include <set>

#include "kernels/cuda/contraction_plan.h"
#include "kernels/cuda/layer_sums.h"
#include "kernels/isa.h"
#include "model/train/initial_state.h"
#include "tests/emulation/driver.h"
#include "tests/model/random_job.h"
#include "tests/model/trainer.h"

namespace samesum {
namespace {

const Device& GpuForProducts() { return *OrDie(OrDie(Gpu::Open(0))->device()); }

cuda::TilePlan PlanOnH100(int rows, int terms, int columns) {
  return cuda::PlanTiles(
      {.result = {.rows = rows, .columns = columns, .chains = cuda::ChainsOf(terms, terms)},
       .a = cuda::PatchesOf({{}, {}, terms, columns}, nullptr, false)},
      /*multiprocessors=*/132, /*most_pieces=*/1024);
}

TEST(GpuProductsTest, SumsAreCutOnlyWhereTheTilesLeaveMultiprocessorsIdle) {
  for (const int side : {1024, 2048, 4096}) {
    const cuda::TilePlan plan = PlanOnH100(side, side, side);
    EXPECT_EQ(plan.chains.pieces, 1) << side;
    EXPECT_GE(plan.tiles, 128) << side;
    EXPECT_EQ(plan.shape.columns == cuda::kWide.columns, side > 1024) << side;
  }
  const cuda::TilePlan small = PlanOnH100(256, 3136, 256);
  EXPECT_GT(small.chains.pieces, 1);
  EXPECT_GE(small.tiles * small.chains.pieces, 100);
}

TEST(GpuProductsTest, TheSameCallHasTheSameArguments) {
  const Axis axis{5, 5, 3, 1, 1};
  const Window window{axis, axis, 8, 8};
  const DeviceArray x = OrDie(GpuForProducts().Allocate(window.weight_size()));
  const DeviceArray y = OrDie(GpuForProducts().Allocate(window.out_size()));
  const std::unique_ptr<Linear> linear = OrDie(GpuForProducts().PrepareLinear(window, true));
  linear->SetWeights(x.get(), {});
  std::vector<std::string> launches;
  emulation::WatchLaunches([&](const std::string& /*name*/, const void* arguments) {
    launches.emplace_back(static_cast<const char*>(arguments), sizeof(cuda::Contraction));
  });
  for (int call = 0; call < 2; ++call) linear->Forward(1, x.get(), nullptr, y.get());
  emulation::WatchLaunches({});
  EXPECT_OK(GpuForProducts().Wait());
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[0], launches[1]);
}

TEST(GpuProductsTest, AnActivationBetweenProductsTakesNoLaunchAndChangesNoBit) {
  for (const char* const more : {"", R"(, "precision": "block16")", R"(, "recompute": true)"}) {
    SCOPED_TRACE(more);
    // The sum makes a block, which can be computed again.
    const Graph graph = Must(Graph::Build(JobFrom(absl::StrFormat(
        R"({"input_shape": [4, 5, 2], "loss": "softmax_cross_entropy", "batch_size": 5, "grain": 2,
            "optimizer": {"sgd": {"learning_rate": 0.01}}, "layers": [
            {"conv2d": {"filters": 3, "kernel": [3, 3], "padding": "same"}}, {"relu": {}},
            {"dense": {"units": 9}}, {"gelu": {}}, {"name": "x", "dense": {"units": 6}},
            {"dense": {"units": 7, "transposed": true, "bias": true}}, {"gelu": {"approximate": "tanh"}},
            {"dense": {"units": 8, "transposed": true}}, {"relu": {"threshold": 0.25}},
            {"name": "y", "dense": {"units": 6}}, {"add": {}, "inputs": ["x", "y"]},
            {"flatten": {}}, {"dense": {"units": 2}}]%s})",
        more))));
    Rng rng(1);
    const Examples examples = RandomExamples(rng, graph, 5);
    const Checkpoint start = Must(InitialState(graph, {}));
    Trainer gpu(graph, GpuForProducts(), 1, start);
    Trainer cpu(graph, FastestCpu(), 1, start);
    std::set<std::string> activations;
    emulation::WatchLaunches([&](const std::string& name, const void* /*arguments*/) {
      if (name.find("elu") != std::string::npos) activations.insert(name);
    });
    for (int step = 0; step < 2; ++step) {
      const v1::StepResult result = gpu.Step(Batch::All(examples));
      EXPECT_FALSE(result.has_source());
      EXPECT_EQ(result.SerializeAsString(), cpu.Step(Batch::All(examples)).SerializeAsString());
    }
    emulation::WatchLaunches({});
    // What is computed again runs by itself.
    using Names = std::set<std::string>;
    EXPECT_EQ(activations,
              graph.job.recompute() ? (Names{"ReluValues", "TanhGeluValues"}) : Names());
  }
}

}  // namespace
}  // namespace samesum
