// Shards that take their steps together. Each is a thread here.

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "formats/runs/ledger.h"
#include "model/train/lifetimes.h"
#include "model/train/rounds.h"
#include "model/train/saved_state.h"
#include "tests/model/groups.h"
#include "tests/support/faults.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

constexpr std::array kShardings = {v1::Sharding::state, v1::Sharding::weights};

// Its tensors span several blocks, so that they are cut between ranks.
Graph WideLlama(const std::string& model = "", const std::string& job = "") {
  v1::Job spec = JobFrom(absl::StrFormat(
      R"({"model": {"sequence_length": 5%s}, "batch_size": 7, "grain": 1,
          "optimizer": {"adamw": {"learning_rate": 0.01}, "clip_norm": 0.1}%s})",
      model, job));
  spec.mutable_model()->set_config_json(
      R"({"model_type": "qwen2", "vocab_size": 301, "hidden_size": 66, "intermediate_size": 150,
          "num_attention_heads": 3, "num_key_value_heads": 1, "num_hidden_layers": 2,
          "tie_word_embeddings": true})");
  return Must(Graph::Build(spec));
}

std::vector<Examples> BatchesFor(const Graph& graph, Rng& rng) {
  const int64_t rows = graph.job.batch_size();
  return {RandomExamples(rng, graph, rows), RandomExamples(rng, graph, rng.Between(1, rows)),
          RandomExamples(rng, graph, rows)};
}

// The ledger's lines, and then the outputs and the loss on the first batch.
std::vector<std::string> ResultsOn(const Graph& graph, const std::vector<Examples>& batches,
                                   const std::vector<int>& workers, const ReplicaOptions& options) {
  std::vector<std::vector<std::string>> by_rank(workers.size());
  OnGroup(graph, workers, options, [&](Replica& replica, Peers& peers) {
    std::vector<std::string>& results = by_rank[peers.rank()];
    for (const Examples& batch : batches)
      results.push_back(LedgerText(Must(replica.Step(Batch::All(batch), peers))));
    results.push_back(
        DigestText(DigestBytes(Must(replica.Predict(batches[0].inputs, &peers)).bytes.view())));
    results.push_back(Must(replica.Evaluate(batches[0], &peers)).SerializeAsString());
    EXPECT_TRUE(replica.TakeDivergences().empty());
  });
  EXPECT_EQ(std::ranges::count(by_rank, by_rank[0]), std::ssize(by_rank));
  return by_rank[0];
}

void ExpectTheBitsOfALoneReplica(const Graph& graph, Rng& rng, v1::Sharding::Kind kind) {
  const std::vector<Examples> batches = BatchesFor(graph, rng);
  std::vector<int> workers(rng.Between(2, 5), 1);
  workers[rng.Between(0, 1)] = static_cast<int>(rng.Between(1, 2));
  const ReplicaOptions options{.audit_share = 0.3 * static_cast<double>(rng.Between(0, 3)),
                               .pass_grains = rng.Between(1, 5),
                               .large_state_bytes = rng.Between(0, 1) << 30,
                               .shard = Shard{kind}};
  EXPECT_EQ(ResultsOn(graph, batches, workers, options), ResultsOn(graph, batches, {1}, {}))
      << workers.size() << " ranks, passes of " << *options.pass_grains << ": "
      << graph.job.DebugString();
}

TEST(ShardsTest, RandomModelsHaveTheBitsOfALoneReplica) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Rng rng(seed);
    ExpectTheBitsOfALoneReplica(RandomGraph(rng, seed), rng, kShardings[seed / 3 % 2]);
  }
}

TEST(ShardsTest, SoHaveTensorsThatAreCutBetweenRanks) {
  Rng rng(1);
  for (const Graph& graph :
       {WideLlama(), WideLlama("", R"(, "precision": "block16", "recompute": true)"),
        WideLlama(R"(, "lora": {"rank": 70, "alpha": 2, "targets": ["q_proj", "down_proj"]})"),
        StagedGraph(22, 2)}) {
    for (const v1::Sharding::Kind kind : kShardings) ExpectTheBitsOfALoneReplica(graph, rng, kind);
  }
}

TEST(ShardsTest, ANanIsTracedToTheSamePlace) {
  v1::Job overflows = WideLlama().job;
  overflows.mutable_optimizer()->mutable_adamw()->set_learning_rate(3e38);
  overflows.mutable_optimizer()->mutable_adamw()->set_weight_decay(0);
  for (const Graph& graph : {StagedGraph(9, 2), Must(Graph::Build(overflows))}) {
    Rng rng(1);
    std::vector batches = {RandomExamples(rng, graph, 7), RandomExamples(rng, graph, 7)};
    if (!graph.takes_tokens()) {
      std::vector<float> inputs = batches[0].inputs.ToFloats();
      inputs[inputs.size() / 2] = kCanonicalNan;
      batches[0].inputs = Tensor::FromFloats(batches[0].inputs.shape, inputs);
    }
    const std::vector<std::string> expected = ResultsOn(graph, batches, {1}, {});
    ASSERT_THAT(expected[0], HasSubstr("source"));
    for (const v1::Sharding::Kind kind : kShardings)
      EXPECT_EQ(ResultsOn(graph, batches, {1, 1, 1}, {.pass_grains = 1, .shard = Shard{kind}}),
                expected);
  }
}

TEST(ShardsTest, WhatThreeSaveGoesOnOnAnyNumber) {
  const Graph graph = WideLlama();
  Rng rng(1);
  const std::vector<Examples> batches = BatchesFor(graph, rng);
  const std::string expected = ResultsOn(graph, batches, {1}, {})[1];
  Checkpoint saved{.step = 1};
  std::mutex mutex;
  OnGroup(graph, {1, 1, 1}, {.shard = Shard()}, [&](Replica& replica, Peers& peers) {
    Must(replica.Step(Batch::All(batches[0]), peers));
    Checkpoint own = Must(replica.Save(peers.rank()));
    EXPECT_FALSE(SavedState::Find(graph, own.tensors).ok());
    const std::lock_guard lock(mutex);
    saved.tensors.merge(own.tensors);
  });
  for (const int ranks : {1, 2, 4}) {
    ReplicaOptions options;
    if (ranks > 1) options.shard = {v1::Sharding::weights};
    OnGroup(
        graph, std::vector(ranks, 1), options,
        [&](Replica& replica, Peers& peers) {
          EXPECT_EQ(LedgerText(Must(replica.Step(Batch::All(batches[1]), peers))), expected);
        },
        saved);
  }
}

// Steps of WideLlama, in which only the second rank is tampered with.
class WrongShardTest : public ::testing::TestWithParam<v1::Sharding::Kind> {
 protected:
  // As rank 0 sees them. They end with the first that fails, or in which something is found.
  void Take(int steps, int ranks, double audit_share, const Fault& fault) {
    thread_local bool at_fault = false;
    const Tamper tamper = [inner = Inflict(fault)](const Exposed& at) {
      if (at_fault) inner(at);
    };
    OnGroup(graph, std::vector(ranks, 1),
            {.audit_share = audit_share, .tamper = tamper, .shard = Shard{GetParam()}},
            [&](Replica& replica, Peers& peers) {
              at_fault = peers.rank() == 1;
              for (int step = 1; step <= steps; ++step) {
                const absl::StatusOr<v1::StepResult> result =
                    replica.Step(Batch::All(batch), peers);
                const std::vector<v1::Divergence> divergences = replica.TakeDivergences();
                if (peers.rank() == 0) {
                  status = result.status();
                  if (result.ok()) line = LedgerText(*result);
                  found = divergences;
                }
                if (!result.ok() || !divergences.empty()) break;
              }
            });
  }

  void ExpectBlamed(int64_t step, const std::string& tensor) const {
    ASSERT_EQ(found.size(), 1);
    EXPECT_TRUE(found[0].has_rank() && found[0].rank() == 1 && found[0].step() == step)
        << found[0].DebugString();
    EXPECT_THAT(found[0].tensor(), HasSubstr(tensor));
  }
  std::string RightLine() const { return ResultsOn(graph, {batch}, {1}, {})[0]; }

  const Graph graph = WideLlama();
  Rng rng{1};
  const Examples batch = RandomExamples(rng, graph, 7);
  absl::Status status;
  std::string line;
  std::vector<v1::Divergence> found;
};

TEST_P(WrongShardTest, AChangedBitOfTheStateIsFoundInThatStepWithoutAnAudit) {
  for (const auto& [site, tensor] : {std::pair{Exposed::kWeights, "weights/"},
                                     {Exposed::kState, "optimizer/m/"},
                                     {Exposed::kPowers, "beta_powers"}}) {
    Take(3, 3, 0, {.site = site, .step = 2});
    EXPECT_TRUE(absl::IsUnavailable(status)) << status;
    ExpectBlamed(2, tensor);
  }
}

TEST_P(WrongShardTest, SoIsAWrongUpdateOrAWrongCopyOfTheWeights) {
  Take(1, 2, 0, {.site = Exposed::kUpdate});
  ExpectBlamed(1, "new weights/");
  EXPECT_EQ(line, RightLine());
  Take(1, 2, 0, {.site = Exposed::kGathered, .node = 1, .bits = 1 << 20});
  ExpectBlamed(1, "gathered weights/model.embed_tokens.weight");
  EXPECT_EQ(line, RightLine());
}

TEST_P(WrongShardTest, AWrongGrainOrProductIsBlamedByTheAudits) {
  for (const Exposed::Site site : {Exposed::kGrain, Exposed::kProduct}) {
    Take(1, 3, 1, {.site = site, .node = 1, .value = 1e3F});
    ExpectBlamed(1, "embed_tokens");
    EXPECT_EQ(line, RightLine());
  }
}

TEST_P(WrongShardTest, AWrongSumIsFoundWhenTheWindowComesToIt) {
  Take(1, 3, 0.01, {.site = Exposed::kSum, .bits = 1 << 20});
  ExpectBlamed(1, "gradient of model.embed_tokens.weight");
  EXPECT_EQ(line, RightLine());

  // One that stays is outvoted, within a period of wherever it starts.
  Team team(1);
  const ShardLayout layout(graph, 3);
  const auto period =
      static_cast<int>(ShardAudit(graph, layout, FastestCpu(), team, 0.01).period());
  Take(period + 1, 3, 0.01, {.site = Exposed::kSum, .times = 1000, .spared = 1, .bits = 1 << 20});
  EXPECT_TRUE(absl::IsUnavailable(status)) << status;
  ExpectBlamed(period + 1, "gradient of model.embed_tokens.weight");
}

INSTANTIATE_TEST_SUITE_P(Kinds, WrongShardTest, ::testing::ValuesIn(kShardings));

TEST(RoundsTest, TakeEachGrainOnceFromTheLeft) {
  Rng rng(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<int> workers(rng.Between(2, 9));
    std::vector<int64_t> most(workers.size());
    for (size_t rank = 0; rank < workers.size(); ++rank) {
      workers[rank] = static_cast<int>(rng.Between(1, 4));
      most[rank] = rng.Between(1, 6);
    }
    const Assignment assignment(rng.Between(1, 70), workers);
    const Rounds rounds(assignment, most);
    int64_t next = 0;
    for (const Rounds::Round& round : rounds.all()) {
      EXPECT_EQ(std::exchange(next, round.cuts.back()), round.cuts.front());
      for (int rank = 0; rank < std::ssize(most); ++rank)
        EXPECT_LE(round.RunOf(rank).size(), most[rank]);
    }
    EXPECT_EQ(next, assignment.grains());
    std::set<int64_t> taken;
    for (int64_t grain = 0; grain < next; ++grain) taken.insert(rounds.InPlaceOf(grain));
    EXPECT_EQ(std::ssize(taken), next);
  }
}

TEST(LifetimesTest, ArraysThatLiveAtOnceLieApart) {
  Rng rng(1);
  std::vector<Lifetime> arrays(200);
  for (Lifetime& array : arrays)
    array = {rng.Between(1, 99), Range{0, rng.Between(1, 5)}.Shifted(rng.Between(0, 99))};
  const int64_t size = PlaceInOneMemory(arrays);
  EXPECT_LT(size, 200 * 50 / 5);
  for (const Lifetime& a : arrays) {
    EXPECT_LE(a.offset + a.size, size);
    for (const Lifetime& b : arrays) {
      if (&a == &b || a.times.Within(b.times).empty()) continue;
      EXPECT_TRUE(a.offset + a.size <= b.offset || b.offset + b.size <= a.offset);
    }
  }
}

TEST(ShardingTest, FollowsTheStateAndTheMemory) {
  const auto chosen = [](int units, std::vector<int64_t> mib,
                         v1::Sharding::Kind wish = v1::Sharding::automatic) {
    const Graph graph = Must(Graph::Build(JobFrom(absl::StrFormat(
        R"({"input_shape": [%1$d], "loss": "mean_squared_error", "batch_size": 8, "optimizer": {"adam": {"learning_rate": 1}},
            "layers": [{"dense": {"units": %1$d}}, {"dense": {"units": %1$d}}, {"dense": {"units": %1$d}}]})",
        units))));
    for (int64_t& one : mib) one <<= 20;
    return ChooseSharding(graph, wish, mib);
  };
  EXPECT_EQ(chosen(1000, {4000, 4000}), v1::Sharding::none);
  EXPECT_EQ(chosen(4000, {4000, 4000}), v1::Sharding::state);
  EXPECT_EQ(chosen(4000, {4000, 1000}), v1::Sharding::weights);
  EXPECT_EQ(chosen(4000, {4000, 1000}, v1::Sharding::none), v1::Sharding::none);
  EXPECT_EQ(chosen(4000, {1000}, v1::Sharding::weights), v1::Sharding::none);
}

}  // namespace
}  // namespace samesum
