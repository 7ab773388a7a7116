// What only an audit can find: a fault in something that a single replica computes.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "formats/runs/ledger.h"
#include "tests/model/groups.h"
#include "tests/support/faults.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

struct Outcome {
  absl::StatusOr<std::string> line;
  std::vector<v1::Divergence> found;
};

// One step, as rank 0 sees it. Only the last rank is tampered with.
Outcome StepOf(const Graph& graph, const std::vector<int>& workers, ReplicaOptions options) {
  thread_local bool at_fault = false;
  if (options.tamper) {
    options.tamper = [inner = options.tamper, lone = workers.size() == 1](const Exposed& at) {
      if (lone || at_fault) inner(at);
    };
  }
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, graph.job.batch_size());
  Outcome outcome;
  OnGroup(graph, workers, options, [&](Replica& replica, Peers& peers) {
    at_fault = peers.rank() == peers.size() - 1;
    const absl::StatusOr<v1::StepResult> result = replica.Step(Batch::All(examples), peers);
    if (peers.rank() > 0) return;
    outcome.line = result.ok() ? absl::StatusOr<std::string>(LedgerText(*result)) : result.status();
    outcome.found = replica.TakeDivergences();
  });
  return outcome;
}

Graph Transformer() {
  return TinyGpt2(
      "", R"(, "batch_size": 12, "grain": 1, "optimizer": {"adamw": {"learning_rate": 0.01}})");
}

int NodeCalled(const Graph& graph, const std::string& name) {
  return static_cast<int>(std::ranges::find(graph.nodes, name, &Node::name) - graph.nodes.begin());
}

struct Case {
  Graph graph;
  bool shared;
  Exposed::Site site;
  std::string node;
};

std::vector<Case> ProductsAndSums() {
  return {{StagedGraph(11, 1), false, Exposed::kProduct, "wide"},  // Deferred.
          {StagedGraph(160, 32), false, Exposed::kProduct, "wide"},
          {StagedGraph(160, 32), false, Exposed::kPartial, "wide"},
          {Transformer(), true, Exposed::kProduct, "transformer.wte"},
          {Transformer(), true, Exposed::kProduct, "transformer.h.1.mlp.c_fc"}};
}

TEST(AuditsTest, FindAWrongProductOrSumThatAllReplicasWouldAgreeOn) {
  for (const Case& one : ProductsAndSums()) {
    for (const std::vector<int>& workers : {std::vector{2}, {1, 1}}) {
      SCOPED_TRACE(
          absl::StrFormat("site %d of %s on %d ranks", one.site, one.node, workers.size()));
      const Fault fault{.site = one.site, .node = NodeCalled(one.graph, one.node), .value = 1e3F};
      const std::string right = Must(StepOf(one.graph, {1}, {}).line);
      const Outcome audited =
          StepOf(one.graph, workers,
                 {.audit_share = 1, .tamper = Inflict(fault), .shared_passes = one.shared});
      EXPECT_EQ(Must(audited.line), right);
      ASSERT_EQ(audited.found.size(), 1);
      const v1::Divergence& found = audited.found[0];
      EXPECT_EQ(found.kind(), v1::Divergence::audit);
      EXPECT_EQ(found.tensor(), "gradient of " + one.node + ".weight");
      EXPECT_TRUE(found.has_rank() && found.rank() == std::ssize(workers) - 1 && found.repaired() &&
                  !found.repeated())
          << found.DebugString();
    }
  }
}

TEST(AuditsTest, WithoutThemAWrongProductGoesIntoTheLedger) {
  const Graph graph = Transformer();
  const Fault fault{.site = Exposed::kProduct, .node = 1, .value = 1e3F};
  const Outcome outcome = StepOf(graph, {1, 1}, {.tamper = Inflict(fault), .shared_passes = true});
  EXPECT_TRUE(outcome.found.empty());
  EXPECT_NE(Must(outcome.line), Must(StepOf(graph, {1}, {}).line));
}

TEST(AuditsTest, AReplicaThatNeverRepeatsItsProductIsBlamedWithoutAMajority) {
  const Fault fault{.site = Exposed::kProduct, .times = 1000, .node = 1};
  const Outcome outcome = StepOf(
      Transformer(), {1, 1}, {.audit_share = 1, .tamper = Inflict(fault), .shared_passes = true});
  EXPECT_TRUE(absl::IsUnavailable(outcome.line.status())) << outcome.line.status();
  ASSERT_EQ(outcome.found.size(), 1);
  EXPECT_TRUE(outcome.found[0].rank() == 1 && outcome.found[0].repeated());
}

TEST(AuditsTest, FindAWrongAllReduceThatReachesEveryone) {
  const Graph graph = StagedGraph(4, 1);
  Rng rng(1);
  const Examples examples = RandomExamples(rng, graph, 4);
  const std::string right = Must(StepOf(graph, {1}, {}).line);
  OnGroup(graph, {1, 1}, {.audit_share = 1}, [&](Replica& replica, Peers& group) {
    WatchedPeers peers(group, [first = true](float* sum) mutable {
      *sum += std::exchange(first, false) ? 1.0F : -0.0F;
    });
    EXPECT_EQ(LedgerText(Must(replica.Step(Batch::All(examples), peers))), right);
    const std::vector<v1::Divergence> found = replica.TakeDivergences();
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].tensor(), "gradient of last.weight");
    EXPECT_EQ(found[0].elements(), 1);
    EXPECT_FALSE(found[0].has_rank());
  });
}

TEST(AuditsTest, InSharedPassesAWrongGrainIsFoundAndBlamed) {
  const Graph graph = Transformer();
  const int node = NodeCalled(graph, "transformer.h.1.attn.c_proj");
  const std::string right = Must(StepOf(graph, {1}, {}).line);
  // A NaN needs no audit to be noticed, but it takes the digests of what was sent to name its rank.
  for (const auto& [share, value] : {std::pair{1.0, 1e3F}, {0.0, NAN}}) {
    const Fault fault{.site = Exposed::kGrain, .node = node, .value = value};
    const Outcome outcome = StepOf(
        graph, {1, 1}, {.audit_share = share, .tamper = Inflict(fault), .shared_passes = true});
    EXPECT_EQ(Must(outcome.line), right);
    ASSERT_EQ(outcome.found.size(), 1);
    EXPECT_EQ(outcome.found[0].rank(), 1);
    EXPECT_THAT(
        outcome.found[0].tensor(),
        HasSubstr(share > 0 ? "output gradient of transformer.h.1.attn.c_proj" : "gradient of"));
  }
}

TEST(AuditsTest, RaiseNoAlarmOnSoundSteps) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    const Graph graph = RandomGraph(rng, seed);
    const Outcome outcome =
        StepOf(graph, rng.OneOf<std::vector<int>>({{3}, {1, 2}, {1, 1, 1}}),
               {.audit_share = rng.OneOf({0.5, 1.0}), .shared_passes = seed % 2 == 1});
    EXPECT_TRUE(outcome.found.empty());
    EXPECT_EQ(Must(outcome.line), Must(StepOf(graph, {1}, {}).line));
  }
}

TEST(AuditsTest, EachElementOfALargeSumHasItsShareOfTheWindows) {
  const Graph graph = Must(
      Graph::Build(JobFrom(R"({"input_shape": [3000], "loss": "mean_squared_error", "batch_size": 1,
      "optimizer": {"sgd": {"learning_rate": 1}}, "layers": [{"dense": {"units": 3001}}]})")));
  const Layout layout(graph);
  for (const double share : {0.01, 0.3}) {
    AuditPlan plan(layout, share);
    EXPECT_LT(plan.largest_window(), layout.size / 2);
    constexpr int kSteps = 20000;
    std::array<int, 2> hits{};
    for (int step = 1; step <= kSteps; ++step) {
      plan.Draw(/*seed=*/5, step, /*grains=*/1);
      hits[0] += !plan.window().empty() && plan.window().begin == 0 ? 1 : 0;
      hits[1] += plan.window().end == layout.size ? 1 : 0;
    }
    for (const int count : hits) EXPECT_NEAR(count, share * kSteps, 4 * std::sqrt(share * kSteps));
  }
}

}  // namespace
}  // namespace samesum
