// Grains by speed, on made-up times.

#include "model/train/balancer.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "model/checks/audit_plan.h"
#include "model/train/partial_sums.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

using Cuts = std::vector<int64_t>;
using ::testing::ElementsAre;

// A group whose ranks take the times that they are given.
struct MadeUpGroup {
  struct Rank {
    double grain_seconds;
    int threads = 1;
    double fixed_seconds = 0;
    int64_t pass_grains = 0;
  };

  MadeUpGroup(int64_t grains, std::vector<Rank> ranks) : grains(grains), ranks(std::move(ranks)) {}

  // Returns the mean time of a step.
  double Run(int steps) {
    double total = 0;
    for (int i = 0; i < steps; ++i) total += Step(grains);
    return total / steps;
  }

  double Step(int64_t size) {
    std::vector<int> workers(ranks.size());
    std::ranges::transform(ranks, workers.begin(), &Rank::threads);
    const Assignment& assignment = balancer.Assign(++step, size, workers);
    if (size == grains) {
      changes += !cuts.empty() && !std::ranges::equal(cuts, assignment.cuts()) ? 1 : 0;
      cuts.assign(assignment.cuts().begin(), assignment.cuts().end());
    }
    std::vector<int64_t> audited;
    DrawAudits(1, step, size, audit_share, audited);
    for (const Assignment::Probe& probe : assignment.probes()) {
      if (std::ranges::count(audited, probe.grain) == 0) audited.push_back(probe.grain);
    }
    std::vector<int64_t> audits(ranks.size());
    for (const int64_t grain : audited) {
      ++audits[assignment.AuditorOf(grain).rank];
      audits_by_others += assignment.AuditorOf(grain).rank != assignment.OwnerOf(grain).rank;
    }
    std::vector<Pace> paces;
    for (int r = 0; r < std::ssize(ranks); ++r) {
      const Rank& rank = ranks[r];
      const int64_t rounds =
          CeilDiv(assignment.RunOf(r).size(), rank.threads) + CeilDiv(audits[r], rank.threads);
      double seconds = 1e-6;
      if (rounds > 0)
        seconds += rank.fixed_seconds + static_cast<double>(rounds) * rank.grain_seconds;
      seconds *= 1 + noise * static_cast<double>(rng.Between(-1000, 1000)) / 1000;
      if (noise > 0 && step % 50 == 7 * r) seconds *= 30;  // It stood still.
      paces.push_back({rank.grain_seconds > 0 ? seconds : 0, rank.pass_grains});
    }
    balancer.Observe(paces, audited);
    return std::ranges::max(paces, {}, &Pace::seconds).seconds;
  }

  int64_t grains;
  std::vector<Rank> ranks;
  double audit_share = 0;
  double noise = 0;
  Rng rng{1};
  Balancer balancer{false};
  int64_t step = 0;
  Cuts cuts;  // Of the latest full step.
  int changes = 0;
  int64_t audits_by_others = 0;
};

TEST(BalancerTest, ARankAHundredTimesAsFastHasItsShareFromTheFourthStep) {
  for (const bool first : {true, false}) {
    MadeUpGroup group(64, {{first ? 0.001 : 0.1}, {first ? 0.1 : 0.001}});
    EXPECT_NEAR(group.Run(3), 3.2, 1e-3);
    EXPECT_NEAR(group.Run(1), 0.064, 1e-3);
    EXPECT_THAT(group.cuts, ElementsAre(0, first ? 64 : 0, 64));
  }
}

TEST(BalancerTest, ThreadsCountAsLanesAndCutsAreRound) {
  MadeUpGroup group(64, {{0.001}, {0.024, 8}});
  group.Run(10);
  EXPECT_THAT(group.cuts, ElementsAre(0, 48, 64));
  EXPECT_EQ(group.changes, 1);
}

TEST(BalancerTest, AFixedCostOnlyDelaysTheBalance) {
  MadeUpGroup group(256, {{.grain_seconds = 0.0002, .fixed_seconds = 0.1}, {0.01}});
  group.Run(200);
  EXPECT_LT(group.Run(50), 1.15 * 0.15);  // At best, 241 grains and 15.
  EXPECT_LE(group.changes, 3);
}

TEST(BalancerTest, EqualRanksKeepTheEvenCutsUnderNoise) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    for (const double grain_seconds : {1e-5, 0.1}) {
      const std::vector<int> workers = {2, 1, static_cast<int>(seed % 4) + 1};
      MadeUpGroup group(100, {{grain_seconds, 2}, {grain_seconds, 1}, {grain_seconds, workers[2]}});
      group.rng = Rng(seed);
      group.noise = 0.2;
      group.audit_share = 0.01;
      group.Run(2000);
      EXPECT_EQ(group.cuts, CutGrains(100, workers)) << "seed " << seed;
      EXPECT_EQ(group.changes, 0) << "seed " << seed;
    }
  }
}

TEST(BalancerTest, UnequalRanksStayPutUnderNoise) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    MadeUpGroup group(128, {{0.01}, {0.03}, {0.08}});
    group.rng = Rng(seed);
    group.noise = 0.2;
    group.audit_share = 0.01;
    group.Run(100);
    const int settled = group.changes;
    group.Run(2000);
    EXPECT_LE(group.changes, settled + 1) << "seed " << seed;
    group.noise = group.audit_share = 0;
    EXPECT_LT(group.Run(1), 1.2 * 128 / (100 + 100 / 3.0 + 12.5)) << "seed " << seed;
  }
}

TEST(BalancerTest, ARankWithoutGrainsEarnsThemAgainAndCostsLittleUntilThen) {
  MadeUpGroup group(16, {{0.01}, {1}});
  group.Run(3);
  EXPECT_LT(group.Run(3000), 1.02 * 0.16);
  EXPECT_THAT(group.cuts, ElementsAre(0, 16, 16));
  EXPECT_EQ(group.changes, 1);
  group.ranks[1].grain_seconds = 0.01;
  group.Run(600);
  EXPECT_THAT(group.cuts, ElementsAre(0, 8, 16));
}

TEST(BalancerTest, AFastRankThatTheEvenCutsLeaveIdleIsFound) {
  MadeUpGroup group(16, {{0.1, 16}, {0.001}});
  group.Run(1);
  ASSERT_THAT(group.cuts, ElementsAre(0, 16, 16));
  group.Run(4);
  EXPECT_THAT(group.cuts, ElementsAre(0, 0, 16));
}

TEST(BalancerTest, ASlowAuditorStillChecksButCostsNoMoreThanAnEqualOne) {
  MadeUpGroup group(16, {{0.01}, {1}});
  group.audit_share = 0.1;
  group.Run(3);
  group.audits_by_others = 0;
  // If it had every audit, a step would take over 1.6 s.
  EXPECT_LT(group.Run(5000), 0.16 * (1 + 0.1 + 0.1 + 0.02));
  EXPECT_GT(group.audits_by_others, 50);
}

TEST(BalancerTest, ShortBatchesFollowTheSpeedsAndMoveNoCut) {
  MadeUpGroup group(64, {{0.01}, {0.07}});
  for (int epoch = 0; epoch < 100; ++epoch) {
    group.Run(4);
    EXPECT_NEAR(group.Step(epoch % 2 == 0 ? 3 : 8), epoch % 2 == 0 ? 0.03 : 0.07, 1e-3);
  }
  EXPECT_THAT(group.cuts, ElementsAre(0, 56, 64));
  EXPECT_EQ(group.changes, 1);
}

TEST(BalancerTest, OneRankCanAskForEvenCutsAndANewGroupStartsFromThem) {
  MadeUpGroup group(12, {{0.01}, {1}, {0}});
  group.Run(100);
  EXPECT_THAT(group.cuts, ElementsAre(0, 4, 8, 12));
  group.ranks[2].grain_seconds = 1;
  group.Run(4);
  EXPECT_THAT(group.cuts, ElementsAre(0, 12, 12, 12));
  group.balancer.Forget();
  group.Run(1);
  EXPECT_THAT(group.cuts, ElementsAre(0, 4, 8, 12));
}

// Push by push, as a runner takes them.
int64_t SumsWaiting(Range run, int64_t most, int64_t grains) {
  SubtreeStack stack(grains);
  int waiting = 0;
  while (!run.empty()) {
    const Range subtree = FirstSubtree({run.begin, std::min(run.begin + most, run.end)}, grains);
    stack.Push(subtree);
    waiting = std::max(waiting, stack.size());
    run.begin = subtree.end;
  }
  return waiting;
}

TEST(SpeedCutsTest, TheSumsThatWaitAreThoseOfThePasses) {
  for (int64_t grains = 1; grains <= 40; ++grains) {
    for (int64_t begin = 0; begin <= grains; ++begin) {
      for (int64_t end = begin; end <= grains; ++end) {
        for (const int64_t pass : {1, 2, 8, 64}) {
          ASSERT_EQ(SumsWaiting({begin, end}, pass, grains),
                    PartialSums::Waiting({begin, end}, pass, grains))
              << begin << " to " << end << " of " << grains << ", in passes of " << pass;
        }
      }
    }
  }
}

TEST(SpeedCutsTest, RandomSpeedsGetAllGrainsDoneInTheMemoryThatWasPromised) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Rng rng(seed);
    const int64_t grains = rng.Between(1, 200);
    const bool shared = seed % 2 == 0;
    std::vector<RankSpeed> speeds(rng.Between(2, 6));
    std::vector<int> workers;
    double rate = 0;
    double slowest = 0;
    for (RankSpeed& speed : speeds) {
      workers.push_back(static_cast<int>(rng.Between(1, 4)));
      speed = {static_cast<double>(rng.Between(1, 100)), shared ? 1 : workers.back(),
               shared ? int64_t{1} << rng.Between(0, 8) : 0};
      rate += speed.lanes / speed.grain_seconds;
      slowest = std::max(slowest, speed.grain_seconds);
    }
    const Cuts even = CutGrains(grains, workers);
    const Cuts cuts = CutBySpeed(speeds, even);
    ASSERT_EQ(cuts.size(), even.size()) << "seed " << seed;
    ASSERT_TRUE(cuts[0] == 0 && std::ranges::is_sorted(cuts) && cuts.back() == grains);
    if (!shared) {
      EXPECT_LE(StepSeconds(cuts, speeds), 1.051 * (static_cast<double>(grains) / rate + slowest))
          << "seed " << seed;
    }
    for (size_t rank = 0; shared && rank < speeds.size(); ++rank) {
      const auto sums = [&](int64_t begin, int64_t end) {
        return SumsWaiting({begin, end}, speeds[rank].pass_grains, grains);
      };
      EXPECT_LE(sums(cuts[rank], cuts[rank + 1]),
                std::max(sums(0, grains), sums(even[rank], even[rank + 1])))
          << "seed " << seed;
      EXPECT_LE(StepSeconds(cuts, speeds), 1.051 * speeds[rank].Seconds(grains));
    }
  }
}

TEST(SpeedCutsTest, RanksWithRoomForMoreSumsGetFinerCuts) {
  const std::vector<int64_t> even = {0, 8, 16};
  const auto seconds_with = [&](int64_t spare_sums) {
    const std::vector<RankSpeed> speeds = {{1, 1, 16, spare_sums}, {2, 1, 16, spare_sums}};
    return StepSeconds(CutBySpeed(speeds, even), speeds);
  };
  EXPECT_EQ(seconds_with(0), 16);
  EXPECT_EQ(seconds_with(2), 11);
}

}  // namespace
}  // namespace samesum
