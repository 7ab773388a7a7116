// What the device asks of the driver, which only the emulation can count.

#include <gtest/gtest.h>

#include <set>

#include "kernels/block16/choice.h"
#include "kernels/cuda/arguments.h"
#include "model/train/initial_state.h"
#include "model/train/lone_peers.h"
#include "model/train/replica.h"
#include "ops/selftest.h"
#include "tests/emulation/driver.h"
#include "tests/model/random_job.h"
#include "tests/support/mirror.h"

namespace samesum {
namespace {

const Device& FirstGpu() { return *OrDie(OrDie(Gpu::Open(0))->device()); }

TEST(GpuStepsTest, TheSelfTestRunsEveryKernelAndMakesEveryTileMerge) {
  std::set<std::string> unseen = emulation::KernelNames();
  ASSERT_TRUE(unseen.contains("Lookup"));
  emulation::WatchLaunches([&](const std::string& name, const void* arguments) {
    if (!name.starts_with("Contract") ||
        static_cast<const cuda::Contraction*>(arguments)->depth > 1)
      unseen.erase(name);
  });
  EXPECT_OK(CheckKernels(FirstGpu()));
  for (const block16::Route& route : FirstGpu().Block16Routes())
    EXPECT_OK(block16::CheckRoute(FirstGpu(), route));
  emulation::WatchLaunches({});
  EXPECT_EQ(unseen, std::set<std::string>());
}

TEST(GpuStepsTest, TheSuitesSmallArraysAreAllocatedOnce) {
  const std::vector<float> x(13);
  const auto mirror = [&] {
    const Mirror on(FirstGpu().place(), {{x.data(), 5}, {x.data() + 8, 5}});
    EXPECT_NE(on(x.data()), on(x.data() + 8));
    return emulation::TallySoFar().allocations;
  };
  const int64_t after_the_first = mirror();
  EXPECT_EQ(mirror(), after_the_first);
}

TEST(GpuStepsTest, AStepAllocatesNothingAndOnlyItsBatchAndLossCrossTheBus) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Rng rng(seed);
    v1::Job job = RandomGraph(rng).job;
    if (seed >= 4) job.set_precision(v1::Job::block16);
    job.mutable_data()->set_inputs("x");
    job.mutable_data()->set_targets("y");
    job.mutable_data()->set_shuffle(true);
    const Graph graph = Must(Graph::Build(job));
    Sampler sampler(job, RandomExamples(rng, graph, 2 * job.batch_size()));
    Team team(1);
    LonePeers peers{team.size()};
    const auto replica =
        Must(Replica::Create(graph, FirstGpu(), team, Must(InitialState(graph, {}))));
    const auto step = [&] {
      const Batch next = sampler.BatchOf(replica->step() + 2);
      EXPECT_FALSE(Must(replica->Step(sampler.BatchOf(replica->step() + 1), peers, [&] {
                     return &next;
                   })).has_source());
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
