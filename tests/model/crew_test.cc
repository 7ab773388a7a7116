// Replicas that take their steps together. Each is a thread here.

#include <future>

#include "formats/ledger.h"
#include "kernels/isa.h"
#include "model/initial_state.h"
#include "model/replica.h"
#include "tests/model/random_job.h"
#include "tests/support/allocations.h"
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

TEST(CrewTest, OthersTakeOverGrainsOfAWorkerThatFallsBehind) {
  // Its rows are so large that each is a trip of its own.
  const Graph graph = Must(Graph::Build(JobFrom(
      R"({"input_shape": [256, 256, 1], "loss": "mean_squared_error", "batch_size": 11, "grain": 1,
          "optimizer": {"sgd": {"learning_rate": 0.001}}, "layers": [
          {"conv2d": {"filters": 40, "kernel": [1, 1]}}, {"avg_pool": {"window": [64, 64]}},
          {"flatten": {}}, {"dense": {"units": 30}}]})")));
  Dice dice(1);
  const Examples examples = RandomExamples(dice, graph, 11);
  std::string expected;
  OnCrew(graph, {1}, {}, [&](Replica& replica, Peers& peers) {
    expected = LedgerText(Must(replica.Step(Batch::All(examples), peers)));
  });

  // The first worker has five or six grains, and stands still in its first until the fifth is done.
  std::promise<void> taken;
  const std::shared_future<void> relief = taken.get_future();
  bool relieved = false;
  const Tamper stall = [&](const Exposed& at) {
    if (at.site != Exposed::kGrain || at.node != 1) return;
    if (at.grain == 4) taken.set_value();
    if (at.grain == 0)
      relieved = relief.wait_for(std::chrono::seconds(30)) == std::future_status::ready;
  };
  OnCrew(graph, {2}, {.tamper = stall}, [&](Replica& replica, Peers& peers) {
    EXPECT_EQ(LedgerText(Must(replica.Step(Batch::All(examples), peers))), expected);
  });
  EXPECT_TRUE(relieved);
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
