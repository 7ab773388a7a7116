// What the device asks of the driver, which only the emulation can count.

#include <gtest/gtest.h>

#include "kernels/cuda/arguments.h"
#include "kernels/selftest.h"
#include "model/initial_state.h"
#include "model/replica.h"
#include "tests/emulation/driver.h"
#include "tests/model/no_peers.h"
#include "tests/model/random_job.h"
#include "tests/support/mirror.h"

namespace samesum {
namespace {

const Device& FirstGpu() { return *OrDie(OrDie(Gpu::Open(0))->device()); }

TEST(GpuStepsTest, TheSelfTestRunsEveryKernel) {
  std::vector<int64_t> before;
  for (const char* name : cuda::kKernelNames) before.push_back(emulation::LaunchesOf(name));
  ASSERT_OK(CheckKernels(FirstGpu()));
  for (size_t i = 0; i < before.size(); ++i) {
    EXPECT_GT(emulation::LaunchesOf(cuda::kKernelNames[i]), before[i]) << cuda::kKernelNames[i];
  }
}

TEST(GpuStepsTest, AStepAllocatesNothingAndOnlyItsBatchAndLossCrossTheBus) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Dice dice(seed);
    v1::Job job = RandomGraph(dice).job;
    job.mutable_data()->set_inputs("x");
    job.mutable_data()->set_targets("y");
    job.mutable_data()->set_shuffle(true);
    const Graph graph = Must(Graph::Build(job));
    Sampler sampler(job, RandomExamples(dice, graph, 2 * job.batch_size()));
    Team team(1);
    NoPeers peers;
    const auto replica =
        Must(Replica::Create(graph, FirstGpu(), team, Must(InitialState(graph, {}))));
    const auto step = [&] {
      const Batch next = sampler.BatchOf(replica->step() + 2);
      EXPECT_FALSE(
          Must(replica->Step(sampler.BatchOf(replica->step() + 1), peers, &next)).has_source());
      return emulation::TallySoFar();
    };
    const emulation::Tally first = step();
    step();
    const emulation::Tally third = step();
    EXPECT_EQ(third.allocations, first.allocations);
    EXPECT_EQ(third.uploaded_bytes, first.uploaded_bytes);
    EXPECT_EQ(third.bytes_ahead - first.bytes_ahead,
              2 * 4 * job.batch_size() * (graph.input().size() + graph.target_size()));
    EXPECT_EQ(third.downloaded_bytes - first.downloaded_bytes, 2 * 4);
  }
}

}  // namespace
}  // namespace samesum
