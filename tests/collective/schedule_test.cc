#include "collective/schedule.h"

#include <map>

#include "tests/collective/oracle.h"

namespace samesum::collective {
namespace {

constexpr int64_t kLinkBytes = 64 << 10;

std::vector<Plan> PlansOf(const std::vector<int>& hosts, const Call& call,
                          const std::vector<int64_t>& cuts = {}) {
  const Hierarchy hierarchy(hosts);
  std::vector<Plan> plans(hosts.size());
  for (int rank = 0; rank < hierarchy.size(); ++rank) {
    plans[rank] = MakePlan(hierarchy, rank, call, cuts, kLinkBytes).value();
  }
  return plans;
}

// Over the whole call, to the peers that `counts`.
int64_t SentBytes(const Plan& plan, const std::function<bool(int)>& counts) {
  int64_t bytes = 0;
  for (const auto& [chunk, times] : {std::pair{&plan.full, plan.chunks - 1}, {&plan.last, 1}}) {
    for (const Stage& stage : chunk->stages) {
      for (const Exchange& exchange : stage.exchanges) {
        if (counts(exchange.peer)) bytes += times * exchange.sent_bytes;
      }
    }
  }
  return bytes;
}

TEST(ScheduleTest, BothEndsOfEachLinkAgreeAndItsLoadIsBounded) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    Rng rng(seed);
    std::vector<int> hosts(rng.Between(1, seed % 10 == 0 ? 200 : 40));
    const int64_t crowd = rng.OneOf({1, 3, 20, 1000});
    for (size_t i = 1; i < hosts.size(); ++i)
      hosts[i] = hosts[i - 1] + (rng.Between(1, crowd) == 1);
    Call call{.kind = static_cast<Kind>(rng.Between(1, 6)),
              .type = rng.OneOf(kAllTypes),
              .root = static_cast<int>(rng.Between(0, std::ssize(hosts) - 1)),
              .count = rng.OneOf({0, 1, 500, 100'003, 90'000'001})};
    std::vector<int64_t> cuts;
    if (Reduces(call.kind) && rng.Between(0, 1) == 1) {
      call.input = Input::kLeaves;
      call.op = rng.OneOf({Op::kSum, Op::kExactSum});
      cuts = {0};
      while (cuts.size() <= hosts.size())
        cuts.push_back(cuts.back() + rng.OneOf({0, 1, 1, 7, 999}));
      ++cuts.back();
    }

    const std::vector<Plan> plans = PlansOf(hosts, call, cuts);
    using Messages = std::map<std::tuple<int, int, int>, int64_t>;  // By stage, from and to.
    Messages sent;
    Messages expected;
    for (int rank = 0; rank < std::ssize(plans); ++rank) {
      ASSERT_EQ(plans[rank].chunks, plans[0].chunks);
      const ChunkPlan& chunk = plans[rank].OfChunk(0);
      ASSERT_LE(chunk.scratch_bytes * (std::ssize(chunk.stages) + 1), 9 << 20);
      std::map<int, int64_t> loads;
      for (int stage = 0; stage < std::ssize(chunk.stages); ++stage) {
        for (const Exchange& exchange : chunk.stages[stage].exchanges) {
          sent[{stage, rank, exchange.peer}] = exchange.sent_bytes;
          expected[{stage, exchange.peer, rank}] = exchange.received_bytes;
          ASSERT_LE(loads[exchange.peer] += exchange.sent_bytes, kLinkBytes * 9 / 8);
        }
      }
    }
    ASSERT_TRUE(sent == expected) << call.Text();
  }
}

TEST(ScheduleTest, SendsNoMoreThanARing) {
  for (const int ranks : {2, 3, 5, 8, 13, 16, 64, 128}) {
    const int64_t count = int64_t{1} << 26;
    const Call call{.kind = Kind::kAllReduce, .type = DataType::kFloat32, .count = count};
    const double ring = 2.0 * 4 * count * (ranks - 1) / ranks;
    for (const Plan& plan : PlansOf(std::vector<int>(ranks), call)) {
      EXPECT_NEAR(SentBytes(plan, [](int) { return true; }) / ring, 1, 1e-4) << ranks;
    }
  }
}

TEST(ScheduleTest, AHostAddsWhatItCanBeforeItSends) {
  const Call call{.kind = Kind::kAllReduce, .type = DataType::kFloat32, .count = 1 << 20};
  const auto arrays_that_cross = [&](const std::vector<int>& hosts) {
    const std::vector<Plan> plans = PlansOf(hosts, call);
    int64_t bytes = 0;
    for (size_t rank = 0; rank < hosts.size(); ++rank) {
      bytes += SentBytes(plans[rank], [&](int peer) { return hosts[peer] != hosts[rank]; });
    }
    return static_cast<double>(bytes) / (4 << 20);
  };
  EXPECT_EQ(arrays_that_cross({0, 0, 0, 0, 1, 1, 1, 1}), 2);
  // Each host has two subtrees. It sends half of both, and half of the result.
  EXPECT_NEAR(arrays_that_cross({0, 0, 0, 1, 1, 1}), 3, 1e-3);
}

TEST(ScheduleTest, ChunksReachTheEndOfACountPast32Bits) {
  const int64_t count = (int64_t{1} << 31) + 5;
  for (const Plan& plan : PlansOf({0, 1}, {.kind = Kind::kAllReduce, .count = count})) {
    EXPECT_EQ(SentBytes(plan, [](int) { return true; }), count);
    const Fold& last = plan.last.stages[1].folds.back();
    EXPECT_EQ((plan.chunks - 1) * plan.chunk_bytes + last.to.offset + last.count, count);
  }
}

}  // namespace
}  // namespace samesum::collective
