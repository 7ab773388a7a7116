// Replicas that take their steps together. Each is a thread here.

#include <future>
#include <random>

#include "base/stopwatch.h"
#include "formats/ledger.h"
#include "kernels/isa.h"
#include "model/claims.h"
#include "model/initial_state.h"
#include "model/replica.h"
#include "tests/model/random_job.h"
#include "tests/support/allocations.h"
#include "tests/support/faults.h"
#include "worker/crewmates.h"

namespace samesum {
namespace {

// `wide` and `last` are large enough to travel by themselves. With many rows `wide` is folded, and
// with few it is deferred.
Graph StagedGraph(int rows, int grain) {
  return Must(Graph::Build(JobFrom(absl::StrFormat(
      R"({"input_shape": [4, 4, 3], "loss": "mean_squared_error", "batch_size": %d, "grain": %d,
          "optimizer": {"adam": {"learning_rate": 0.001}}, "layers": [
          {"conv2d": {"filters": 64, "kernel": [3, 3], "padding": "same"}}, {"relu": {}},
          {"name": "wide", "conv2d": {"filters": 128, "kernel": [3, 3], "padding": "same"}},
          {"relu": {}}, {"avg_pool": {"window": [2, 2]}}, {"flatten": {}}, {"top_k": {"k": 4}},
          {"name": "last", "dense": {"units": 130, "normalize": true}}, {"sigmoid": {}}]})",
      rows, grain))));
}

// Calls `work` for each replica of a crew, all at once. `workers` is by rank.
void OnCrew(const Graph& graph, const std::vector<int>& workers, const ReplicaOptions& options,
            const std::function<void(Replica&, Peers&)>& work) {
  const Checkpoint start = Must(InitialState(graph, {}));
  const std::shared_ptr<Store> store = NewMemoryStore();
  const int size = static_cast<int>(workers.size());
  std::vector<std::jthread> ranks(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks[rank] = std::jthread([&, rank] {
      Team team(workers[rank]);
      Crewmates crew(Must(Communicator::Join({.rank = rank,
                                              .size = size,
                                              .store = store,
                                              .timeout = std::chrono::seconds(120),
                                              .transport = TransportKind::kSharedMemory})),
                     workers, std::nullopt);
      work(*Must(Replica::Create(graph, FastestCpu(), team, start, options)), crew);
    });
  }
}

TEST(CrewTest, GradientsThatTravelInStagesHaveTheBitsOfALoneReplica) {
  for (const auto& [rows, grain] : {std::pair{11, 1}, {160, 32}}) {
    const Graph graph = StagedGraph(rows, grain);
    ASSERT_EQ(Layout(graph).stages.size(), 3U);
    ASSERT_EQ(Layout(graph).deferred[3], rows == 11);
    Dice dice(rows);
    const std::vector batches = {RandomExamples(dice, graph, rows), RandomExamples(dice, graph, 2)};
    std::vector<std::string> expected;
    for (const std::vector<int>& workers : {std::vector{1}, {1, 1}, {2, 1, 3}}) {
      OnCrew(graph, workers, {.audit_share = 0.2}, [&](Replica& replica, Peers& peers) {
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
    OnCrew(graph, {2}, {.audit_share = 0, .tamper = stall}, work);
  }

  // Its rows are so large that each is a trip of its own.
  const Graph graph = Must(Graph::Build(JobFrom(
      R"({"input_shape": [256, 256, 1], "loss": "mean_squared_error", "batch_size": 11, "grain": 1,
          "optimizer": {"sgd": {"learning_rate": 0.001}}, "layers": [
          {"conv2d": {"filters": 40, "kernel": [1, 1]}}, {"avg_pool": {"window": [64, 64]}},
          {"flatten": {}}, {"dense": {"units": 30}}]})")));
  Dice dice{1};
  const Examples examples = RandomExamples(dice, graph, 11);
  const Batch batch = Batch::All(examples);
};

TEST_F(SlowWorkerTest, OthersTakeOverItsGrains) {
  std::string expected;
  OnCrew(graph, {1}, {}, [&](Replica& replica, Peers& peers) {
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

TEST(CrewTest, DigestsAloneNameTheTensorThatCopiesDo) {
  const Graph graph = StagedGraph(160, 32);
  Dice dice(1);
  const Examples examples = RandomExamples(dice, graph, 40);
  for (const Fault& fault : {Fault{.site = Exposed::kGrain, .node = 3, .grain = 1, .value = NAN},
                             Fault{.site = Exposed::kSum, .value = NAN}}) {
    std::vector<v1::Divergence> found;
    for (const int64_t large_bytes : {INT64_MAX, int64_t{0}}) {
      OnCrew(graph, {2}, {.tamper = Inflict(fault), .large_state_bytes = large_bytes},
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

TEST(CrewTest, KeptRowsCountTowardsAStepsMemory) {
  const auto memory_for = [](int rows) {
    const Graph graph = Must(Graph::Build(JobFrom(absl::StrFormat(
        R"({"input_shape": [512], "loss": "mean_squared_error", "batch_size": %d, "grain": 1,
            "optimizer": {"sgd": {"learning_rate": 1}}, "layers": [{"dense": {"units": 512}}]})",
        rows))));
    EXPECT_TRUE(Layout(graph).deferred[1]);
    double bytes = 0;
    OnCrew(graph, {1}, {}, [&](Replica& replica, Peers&) { bytes = replica.memory_bytes(); });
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

// Tells when the first sum is complete.
class WatchedPeers final : public Peers {
 public:
  WatchedPeers(Peers& peers, std::function<void()> summed)
      : peers_(peers), summed_(std::move(summed)) {}

  absl::Status Sum(std::span<const int64_t> cuts, std::span<float* const> sums,
                   int64_t n) override {
    absl::Status status = peers_.Sum(cuts, sums, n);
    if (summed_) std::exchange(summed_, nullptr)();
    return status;
  }

  int rank() const override { return peers_.rank(); }
  std::span<const int> workers() const override { return peers_.workers(); }
  absl::Status AllGather(const void* own, void* all, int64_t bytes) override {
    return peers_.AllGather(own, all, bytes);
  }
  absl::Status Broadcast(void* data, int64_t bytes, int root) override {
    return peers_.Broadcast(data, bytes, root);
  }
  absl::Status Total(std::span<int64_t> counts) override { return peers_.Total(counts); }

 private:
  Peers& peers_;
  std::function<void()> summed_;
};

TEST(CrewTest, TheLastLayerIsSummedWhileTheBackwardPassGoesOn) {
  const Graph graph = StagedGraph(2, 1);
  Dice dice(1);
  const Examples examples = RandomExamples(dice, graph, 2);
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
  OnCrew(graph, {1, 1}, {.tamper = stall}, [&](Replica& replica, Peers& crew) {
    WatchedPeers peers(crew, [&] {
      if (crew.rank() == 0) summed.set_value();
    });
    EXPECT_OK(replica.Advance(Batch::All(examples), peers));
  });
  EXPECT_EQ(in_time, 2);
}

// With checks, audits, shuffling and a short last batch, over the end of an epoch.
void ExpectNoAllocation(Graph graph, const std::vector<int>& workers, int64_t large_state_bytes) {
  // The same rows again keep each product on the kernel that it has had.
  v1::Job job = graph.job;
  job.mutable_optimizer()->mutable_adam()->set_learning_rate(0);
  job.mutable_data()->set_inputs("x");
  job.mutable_data()->set_targets("y");
  job.mutable_data()->set_shuffle(true);
  graph = Must(Graph::Build(job));
  Dice dice(1);
  const Examples examples = RandomExamples(dice, graph, job.batch_size() + 1);
  OnCrew(graph, workers, {.audit_share = 1, .large_state_bytes = large_state_bytes},
         [&](Replica& replica, Peers& peers) {
           Sampler sampler(graph.job, examples);
           bool sound = true;
           // The others are still there when this returns, and as quiet.
           const auto allocations_after = [&](int steps) {
             for (int i = 0; i < steps; ++i) {
               sound = replica.Advance(sampler.BatchOf(replica.step() + 1), peers).ok() && sound;
             }
             std::array<int64_t, 1> meeting{};
             sound = peers.Total(meeting).ok() && sound;
             const int64_t count = AllocationsSoFar();
             sound = peers.Total(meeting).ok() && sound;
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

TEST(CrewTest, AStepAllocatesNothing) {
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitizer has taken over malloc";
  ExpectNoAllocation(StagedGraph(24, 4), {2}, INT64_MAX);
  ExpectNoAllocation(StagedGraph(24, 4), {1, 2}, 0);
  for (uint64_t seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    ExpectNoAllocation(RandomGraph(dice), seed % 2 == 0 ? std::vector{3} : std::vector{1, 1},
                       INT64_MAX);
  }
}

}  // namespace
}  // namespace samesum
