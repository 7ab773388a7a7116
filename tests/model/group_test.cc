// Replicas that take their steps together. Each is a thread here.

#include <future>
#include <random>

#include "base/stopwatch.h"
#include "formats/runs/ledger.h"
#include "kernels/isa.h"
#include "model/train/claims.h"
#include "model/train/initial_state.h"
#include "model/train/replica.h"
#include "tests/model/groups.h"
#include "tests/support/allocations.h"
#include "tests/support/faults.h"
#include "worker/group_peers.h"

namespace samesum {
namespace {

TEST(GroupTest, GradientsThatTravelInStagesHaveTheBitsOfALoneReplica) {
  for (const auto& [rows, grain] : {std::pair{11, 1}, {160, 32}}) {
    const Graph graph = StagedGraph(rows, grain);
    ASSERT_EQ(Layout(graph).stages.size(), 3U);
    ASSERT_EQ(Layout(graph).blocks[3].deferred, rows == 11);
    Rng rng(rows);
    const std::vector batches = {RandomExamples(rng, graph, rows), RandomExamples(rng, graph, 2)};
    std::vector<std::string> expected;
    for (const std::vector<int>& workers : {std::vector{1}, {1, 1}, {2, 1, 3}, {2, 3}}) {
      const ReplicaOptions options{.audit_share = 0.2,
                                   .shared_passes = workers == std::vector{2, 3}};
      OnGroup(graph, workers, options, [&](Replica& replica, Peers& peers) {
        for (size_t i = 0; i < batches.size(); ++i) {
          const std::string line = LedgerText(Must(replica.Step(Batch::All(batches[i]), peers)));
          if (workers.size() == 1) expected.push_back(line);
          EXPECT_EQ(line, expected[i]) << rows << " rows on " << workers.size() << " ranks";
        }
        EXPECT_TRUE(replica.TakeDivergences().empty());
      });
    }
  }
}

TEST(GroupTest, SharedPassesThatWaitInTheEmbeddingsPlaceHaveTheBitsOfOnePass) {
  for (const char* const precision : {"float32", "block16"}) {
    const Graph graph =
        TinyGpt2("", absl::StrFormat(R"(, "batch_size": 7, "grain": 1, "precision": "%s",
        "optimizer": {"adamw": {"learning_rate": 0.01}})",
                                     precision));
    ASSERT_EQ(Layout(graph, true).idle.size(), 23 * 15);
    Rng rng(1);
    const std::vector batches = {RandomExamples(rng, graph, 7), RandomExamples(rng, graph, 6)};
    std::vector<std::string> expected;
    for (const std::vector<int>& workers : {std::vector{1}, {2}, {1, 2}}) {
      const bool first = expected.empty();
      ReplicaOptions options{.audit_share = 1, .shared_passes = !first};
      if (!first) options.pass_grains = 1;
      OnGroup(graph, workers, options, [&](Replica& replica, Peers& peers) {
        for (size_t i = 0; i < batches.size(); ++i) {
          const std::string line = LedgerText(Must(replica.Step(Batch::All(batches[i]), peers)));
          if (first) expected.push_back(line);
          EXPECT_EQ(line, expected[i]) << precision << " on " << workers.size() << " ranks";
        }
        EXPECT_TRUE(replica.TakeDivergences().empty());
      });
    }
  }
}

// Tells the others, with each vote, that a grain takes this rank so many seconds.
class PacedPeers final : public WatchedPeers {
 public:
  PacedPeers(Peers& peers, const Replica& replica)
      : WatchedPeers(peers, [](float*) {}), replica_(replica) {}

  absl::Status AllGather(const void* own, void* all, int64_t bytes) override {
    std::pair<Vote, Pace> ballot;
    if (bytes != sizeof ballot) return WatchedPeers::AllGather(own, all, bytes);
    std::memcpy(static_cast<void*>(&ballot), own, bytes);
    EXPECT_GT(ballot.second.seconds, 0);
    int64_t grains = replica_.assignment().RunOf(rank()).size();
    for (const int64_t grain : replica_.audited())
      grains += replica_.assignment().AuditorOf(grain).rank == rank() ? 1 : 0;
    ballot.second.seconds = 1e-6 + static_cast<double>(grains) * grain_seconds;
    return WatchedPeers::AllGather(&ballot, all, bytes);
  }

  double grain_seconds = 0;

 private:
  const Replica& replica_;
};

TEST(GroupTest, GrainsThatMoveWithTheSpeedsChangeNoBit) {
  constexpr int kSteps = 110;
  for (const bool shared : {false, true}) {
    const Graph graph = Must(Graph::Build(JobFrom(R"({"input_shape": [6], "batch_size": 32,
        "grain": 2, "layers": [{"dense": {"units": 9}}, {"relu": {}}, {"dense": {"units": 2}}],
        "loss": "mean_squared_error", "optimizer": {"adam": {"learning_rate": 0.01}}})")));
    Rng rng(1);
    const std::vector batches = {RandomExamples(rng, graph, 32), RandomExamples(rng, graph, 9)};
    const auto batch_of = [&](int step) { return Batch::All(batches[step % 7 == 6 ? 1 : 0]); };
    std::vector<std::string> expected;
    OnGroup(graph, {1}, {}, [&](Replica& replica, Peers& peers) {
      for (int step = 0; step < kSteps; ++step)
        expected.push_back(LedgerText(Must(replica.Step(batch_of(step), peers))));
    });
    const ReplicaOptions options{
        .audit_share = shared ? 0.2 : 0, .shared_passes = shared, .grains_by_speed = true};
    OnGroup(graph, {1, 1, 1}, options, [&](Replica& replica, Peers& group) {
      PacedPeers peers(group, replica);
      for (int step = 0; step < kSteps; ++step) {
        // The second is slow at first, and then the fastest by far.
        peers.grain_seconds = peers.rank() != 1 ? 1 : step < 5 ? 9.5 : 0.01;
        ASSERT_EQ(LedgerText(Must(replica.Step(batch_of(step), peers))), expected[step]);
        if (step == 4) {
          EXPECT_TRUE(replica.assignment().RunOf(1).empty());
        }
      }
      EXPECT_EQ(replica.assignment().RunOf(1).size(), 16);
      EXPECT_TRUE(replica.TakeDivergences().empty());
    });
  }
}

// Two workers, of which the first has grains 0 to 5 or 0 to 4. In each step it stands still in its
// first until the other has done grain 4.
class SlowWorkerTest : public ::testing::Test {
 protected:
  void OnTwoWorkers(const Tamper& fault, const std::function<void(Replica&, Peers&)>& work) {
    std::atomic<int64_t> relieved_in = 0;
    const Tamper stall = [&](const Exposed& at) {
      if (fault) fault(at);
      if (at.site != Exposed::kGrain || at.node != 1) return;
      if (at.grain == 4) relieved_in = at.step;
      for (const Stopwatch watch; at.grain == 0 && relieved_in < at.step;) {
        ASSERT_LT(watch.seconds(), 30) << "nobody took over";
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    };
    OnGroup(graph, {2}, {.audit_share = 0, .tamper = stall}, work);
  }

  // Its rows are so large that each is a pass of its own.
  const Graph graph = Must(Graph::Build(JobFrom(
      R"({"input_shape": [256, 256, 1], "loss": "mean_squared_error", "batch_size": 11, "grain": 1,
          "optimizer": {"sgd": {"learning_rate": 0.001}}, "layers": [
          {"conv2d": {"filters": 40, "kernel": [1, 1]}}, {"avg_pool": {"window": [64, 64]}},
          {"flatten": {}}, {"dense": {"units": 30}}]})")));
  Rng rng{1};
  const Examples examples = RandomExamples(rng, graph, 11);
  const Batch batch = Batch::All(examples);
};

TEST_F(SlowWorkerTest, OthersTakeOverItsGrains) {
  std::string expected;
  OnGroup(graph, {1}, {}, [&](Replica& replica, Peers& peers) {
    expected = LedgerText(Must(replica.Step(batch, peers)));
  });
  OnTwoWorkers(nullptr, [&](Replica& replica, Peers& peers) {
    EXPECT_EQ(LedgerText(Must(replica.Step(batch, peers))), expected);
  });
}

TEST_F(SlowWorkerTest, TakingOverAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has taken over malloc";
  OnTwoWorkers(nullptr, [&](Replica& replica, Peers& peers) {
    for (int i = 0; i < 2; ++i) ASSERT_OK(replica.Advance(batch, peers));
    const int64_t before = AllocationsSoFar();
    const absl::Status status = replica.Advance(batch, peers);
    EXPECT_EQ(AllocationsSoFar(), before);
    EXPECT_OK(status);
  });
}

TEST_F(SlowWorkerTest, ItIsNotBlamedForItsHelpersFault) {
  const Fault fault{.site = Exposed::kGrain, .node = 1, .grain = 4, .value = NAN};
  OnTwoWorkers(Inflict(fault), [&](Replica& replica, Peers& peers) {
    EXPECT_FALSE(Must(replica.Step(batch, peers)).has_source());
    const auto found = replica.TakeDivergences();
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].kind(), v1::Divergence::rerun);
    EXPECT_FALSE(found[0].has_thread()) << found[0].DebugString();
  });
}

TEST(GroupTest, DigestsAloneNameTheTensorThatCopiesDo) {
  const Graph graph = StagedGraph(160, 32);
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, 40);
  for (const Fault& fault : {Fault{.site = Exposed::kGrain, .node = 3, .grain = 1, .value = NAN},
                             Fault{.site = Exposed::kSum, .value = NAN}}) {
    std::vector<v1::Divergence> found;
    for (const int64_t large_bytes : {INT64_MAX, int64_t{0}}) {
      OnGroup(graph, {2}, {.tamper = Inflict(fault), .large_state_bytes = large_bytes},
              [&](Replica& replica, Peers& peers) {
                EXPECT_FALSE(Must(replica.Step(Batch::All(examples), peers)).has_source());
                std::ranges::copy(replica.TakeDivergences(), std::back_inserter(found));
              });
    }
    ASSERT_EQ(found.size(), 2);
    EXPECT_THAT(found[0].tensor(), ::testing::HasSubstr("gradient of"));
    EXPECT_EQ(found[1].tensor(), found[0].tensor());
    EXPECT_EQ(found[0].elements(), 1);
    EXPECT_EQ(found[1].elements(), 0);
  }
}

TEST(GroupTest, KeptRowsCountTowardsAStepsMemory) {
  const auto memory_for = [](int rows) {
    const Graph graph = Must(Graph::Build(JobFrom(absl::StrFormat(
        R"({"input_shape": [512], "loss": "mean_squared_error", "batch_size": %d, "grain": 1,
            "optimizer": {"sgd": {"learning_rate": 1}}, "layers": [{"dense": {"units": 512}}]})",
        rows))));
    EXPECT_TRUE(Layout(graph).blocks[1].deferred);
    double bytes = 0;
    OnGroup(graph, {1}, {}, [&](Replica& replica, Peers&) { bytes = replica.memory_bytes(); });
    return bytes;
  };
  EXPECT_GE(memory_for(2048) - memory_for(1024), 1024 * (512 + 512) * 4);
}

TEST(ClaimsTest, EachGrainGoesOnceAndInASubtree) {
  std::mt19937 random(1);
  const auto below = [&](int64_t n) { return static_cast<int64_t>(random() % n); };
  int large_takeovers = 0;
  for (int round = 0; round < 2000; ++round) {
    const int64_t grains = 1 + below(70);
    const int64_t most = int64_t{1} << below(5);
    const int workers = 1 + static_cast<int>(below(4));
    Claims claims(workers);
    std::vector<bool> reserved(grains);
    for (int worker = 0; worker < workers; ++worker) {
      const Range run = Share{worker, workers}.Of(grains);
      const int64_t first_shared = run.begin + below(run.size() + 1) / 2;
      std::fill(reserved.begin() + run.begin, reserved.begin() + first_shared, true);
      claims.Reset(worker, run, first_shared);
    }
    std::vector<int> times(grains);
    for (int turn = 0; turn < 600; ++turn) {
      const bool own = below(2) == 0;
      const std::optional<Range> taken =
          own ? claims.TakeOwn(below(workers), grains, most, grains) : claims.TakeOthers(most);
      if (!taken) continue;
      ASSERT_EQ(FirstSubtree(*taken, grains), *taken);
      ASSERT_LE(taken->size(), most);
      ASSERT_TRUE(own || !reserved[taken->begin]);
      large_takeovers += !own && taken->size() > 1 ? 1 : 0;
      for (int64_t grain = taken->begin; grain < taken->end; ++grain) ++times[grain];
    }
    ASSERT_EQ(times, std::vector(grains, 1));
  }
  EXPECT_GT(large_takeovers, 100);
}

TEST(GroupTest, TheLastLayerIsSummedWhileTheBackwardPassGoesOn) {
  const Graph graph = StagedGraph(2, 1);
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, 2);
  std::promise<void> summed;
  const std::shared_future<void> arrival = summed.get_future();
  std::atomic<int> in_time = 0;
  // Both ranks stand still in the first layer's backward pass, until a sum has come through.
  const Tamper stall = [&](const Exposed& at) {
    if (at.site == Exposed::kGrain && at.node == 1 &&
        arrival.wait_for(std::chrono::seconds(30)) == std::future_status::ready) {
      ++in_time;
    }
  };
  OnGroup(graph, {1, 1}, {.tamper = stall}, [&](Replica& replica, Peers& group) {
    WatchedPeers peers(group, [&, first = true](float* /*sum*/) mutable {
      if (group.rank() == 0 && std::exchange(first, false)) summed.set_value();
    });
    EXPECT_OK(replica.Advance(Batch::All(examples), peers));
  });
  EXPECT_EQ(in_time, 2);
}

// With checks, audits, shuffling and a short last batch, over the end of an epoch.
void ExpectNoAllocation(Graph graph, const std::vector<int>& workers, int64_t large_state_bytes,
                        bool shared = false) {
  // The same rows again keep each product on the kernel that it has had.
  v1::Job job = graph.job;
  job.mutable_optimizer()->mutable_adam()->set_learning_rate(0);
  job.mutable_data()->set_inputs("x");
  job.mutable_data()->set_targets("y");
  job.mutable_data()->set_shuffle(true);
  graph = Must(Graph::Build(job));
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, job.batch_size() + 1);
  OnGroup(graph, workers,
          {.audit_share = 1, .shared_passes = shared, .large_state_bytes = large_state_bytes},
          [&](Replica& replica, Peers& peers) {
            Sampler sampler(graph.job, examples);
            bool sound = true;
            // The others are still there when this returns, and as quiet.
            const auto allocations_after = [&](int steps) {
              for (int i = 0; i < steps; ++i) {
                sound = replica.Advance(sampler.BatchOf(replica.step() + 1), peers).ok() && sound;
              }
              std::array<int64_t, 1> barrier{};
              sound = peers.Total(barrier).ok() && sound;
              const int64_t count = AllocationsSoFar();
              sound = peers.Total(barrier).ok() && sound;
              return count;
            };
            allocations_after(8);
            const int64_t before = allocations_after(0);
            const int64_t after = allocations_after(4);
            EXPECT_TRUE(sound);
            EXPECT_GT(before, 0);
            EXPECT_EQ(after, before) << peers.size() << " ranks";
          });
}

TEST(GroupTest, AStepAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has taken over malloc";
  ExpectNoAllocation(StagedGraph(24, 4), {2}, INT64_MAX);
  ExpectNoAllocation(StagedGraph(24, 4), {1, 2}, 0);
  ExpectNoAllocation(
      TinyGpt2("", R"(, "batch_size": 5, "optimizer": {"adam": {"learning_rate": 1}})"), {1, 1}, 0,
      /*shared=*/true);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    ExpectNoAllocation(RandomGraph(rng), seed % 2 == 0 ? std::vector{3} : std::vector{1, 1},
                       INT64_MAX);
  }
}

}  // namespace
}  // namespace samesum
