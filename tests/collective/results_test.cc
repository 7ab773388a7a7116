// Every collective gives the defined bits, on every transport.

#include <cfenv>
#include <numeric>

#include "collective/call.h"
#include "kernels/tree.h"
#include "tests/collective/group.h"
#include "tests/collective/trial.h"

namespace samesum {
namespace {

class ResultsTest : public GroupTest {
 protected:
  void RunTrials(int ranks, int number) const {
    std::vector<Trial> trials;
    trials.reserve(number);
    for (int i = 0; i < number; ++i) trials.emplace_back(1000 * ranks + i, ranks);
    OnRanks(ranks, [&](Communicator& group) {
      // Fresh pages for each trial would take most of the time.
      Array memory, wanted;
      for (const Trial& trial : trials) trial.Check(group, memory, wanted);
    });
  }
};

TEST_P(ResultsTest, RandomCallsMatchTheOracle) {
  for (const int ranks : {1, 2, 3, 4, 7, 19}) RunTrials(ranks, 48);
}

TEST_P(ResultsTest, RandomCallsOnSharedBuffersMatchTheOracle) {
  for (const int ranks : {2, 3, 11}) {
    const int count = 120 / ranks + 18;
    std::vector<Trial> trials;
    trials.reserve(count);
    for (int i = 0; i < count; ++i) trials.emplace_back(3000 * ranks + i, ranks);
    OnRanks(ranks, [&](Communicator& group) {
      Array memory, wanted;
      // Now and then a rank brings the heap's.
      for (int turn = group.rank(); const Trial& trial : trials)
        (turn++ % 7 == 0 ? trial.Check(group, memory, wanted)
                         : trial.CheckShared(group, memory, wanted));
    });
  }
}

TEST_P(ResultsTest, SixtyFourRanksMatchTheOracle) { RunTrials(64, 18); }

TEST_P(ResultsTest, TheEightValuesHaveOneSumOnAnyRanksUnderRandomDelays) {
  const std::vector<float> values = {0.47143516F,  -1.1909757F, 1.432707F,  -0.3126519F,
                                     -0.72058874F, 0.8871629F,  0.8595884F, -0.6365235F};
  for (int ranks = 1; ranks <= 8; ++ranks) {
    OnRanks(ranks, [&](Communicator& group) {
      Rng shared(ranks);
      Rng own(group.rank());
      for (int run = 0; run < 20; ++run) {
        std::vector<int64_t> cuts = {0, 8};
        while (std::ssize(cuts) <= ranks) cuts.push_back(shared.Between(0, 8));
        std::ranges::sort(cuts);
        std::this_thread::sleep_for(std::chrono::microseconds(own.Between(0, 1500)));
        uint32_t sum = 0;
        EXPECT_OK(group.AllReduce(values.data() + cuts[group.rank()], &sum, 1, DataType::kFloat32,
                                  Op::kSum, cuts[group.rank() + 1] - cuts[group.rank()]));
        EXPECT_EQ(sum, 0x3F4A4783U);
      }
    });
  }
}

TEST_P(ResultsTest, TheOrderFollowsNeitherSizeNorArrival) {
  OnRanks(4, [](Communicator& group) {
    const float mine = std::array{0x1p24F, 1.0F, 1.0F, -0x1p24F}[group.rank()];
    int late = 0;
    for (const int length : {1, 5, 4099, (1 << 20) + 3}) {
      if (group.rank() == late++) std::this_thread::sleep_for(std::chrono::milliseconds(20));
      EXPECT_TRUE(
          SameBytes(AllReduced(group, ArrayOf(std::vector(length, mine)), DataType::kFloat32),
                    ArrayOf(std::vector(length, 1.0F))));
    }
  });
}

TEST_P(ResultsTest, EmptyCallsLeaveTheGroupInStep) {
  OnRanks(3, [](Communicator& group) {
    const DataType type = DataType::kFloat32;
    EXPECT_OK(group.AllReduce(nullptr, nullptr, 0, type, Op::kSum));
    EXPECT_OK(group.Reduce(nullptr, nullptr, 0, type, Op::kSum, 1));
    EXPECT_OK(group.ReduceScatter(nullptr, nullptr, 0, type, Op::kSum));
    EXPECT_OK(group.AllGather(nullptr, nullptr, 0, type));
    EXPECT_OK(group.Broadcast(nullptr, nullptr, 0, type, 2));
    EXPECT_OK(group.AllToAll(nullptr, nullptr, 0, type));
    EXPECT_EQ(AllReduced(group, ArrayOf<float>({static_cast<float>(group.rank() + 1)}), type),
              ArrayOf<float>({6}));
  });
}

TEST_P(ResultsTest, BFloat16IsRoundedOnlyAtTheEnd) {
  constexpr uint16_t k256 = 0x4380, k258 = 0x4381, kOne = 0x3F80, kTiny = 0x3580;
  for (const auto& test : {std::pair{Op::kSum, std::vector<uint16_t>{k256, kOne, kOne, 0}},
                           std::pair{Op::kExactSum, std::vector<uint16_t>{k256, kOne, kTiny}}}) {
    OnRanks(static_cast<int>(test.second.size()), [&](Communicator& group) {
      for (const int length : {1, 300'001}) {
        const Array mine = ArrayOf(std::vector(length, test.second[group.rank()]));
        EXPECT_TRUE(SameBytes(AllReduced(group, mine, DataType::kBFloat16, test.first),
                              ArrayOf(std::vector(length, k258))));
      }
    });
  }
}

TEST_P(ResultsTest, BoolsAreNotAddedAsBytes) {
  OnRanks(2, [](Communicator& group) {
    for (const int times : {1, 200'001}) {
      const auto bools = [&](char last) {
        Array array;
        for (int i = 0; i < times; ++i) array += {1, 0, last};
        return array;
      };
      const Array mine = bools(group.rank() == 0 ? 1 : 0);
      EXPECT_TRUE(SameBytes(AllReduced(group, mine, DataType::kBool, Op::kSum), bools(1)));
      EXPECT_TRUE(SameBytes(AllReduced(group, mine, DataType::kBool, Op::kProd), bools(0)));
    }
  });
}

TEST_P(ResultsTest, SumsOfSubtreesGiveTheWholeTree) {
  Rng rng(5);
  std::vector<Array> leaves(23);
  for (Array& leaf : leaves) leaf = ArrayOf(rng.Mixed(1100));
  const auto sum_of = [&](Range run) {
    return Reduced({leaves.begin() + run.begin, leaves.begin() + run.end}, DataType::kFloat32,
                   Op::kSum);
  };
  const std::vector<int64_t> cuts = {0, 0, 7, 8, 21, 23};
  OnRanks(5, [&](Communicator& group) {
    std::vector<Array> arrays;
    ForEachSubtree({cuts[group.rank()], cuts[group.rank() + 1]}, 23,
                   [&](Range subtree) { arrays.push_back(sum_of(subtree)); });
    std::vector<float*> sums(arrays.size());
    std::ranges::transform(arrays, sums.begin(),
                           [](Array& a) { return reinterpret_cast<float*>(a.data()); });
    const Array whole = sum_of({0, 23});
    Array own(whole.size() / 5, '\0');
    EXPECT_OK(group.ScatterSubtrees({sums.data(), sums.size()},
                                    reinterpret_cast<float*>(own.data()), 220, cuts));
    EXPECT_EQ(std::memcmp(own.data(), &whole[group.rank() * own.size()], own.size()), 0);

    if (arrays.empty()) arrays.push_back(leaves[0]);
    EXPECT_OK(group.SumSubtrees({sums.data(), sums.size()},
                                reinterpret_cast<float*>(arrays[0].data()), 1100, cuts));
    EXPECT_TRUE(SameBytes(arrays[0], whole));
  });
}

TEST_P(ResultsTest, SubGroupsWorkBesideEachOther) {
  OnRanks(7, [](Communicator& group) {
    const int rank = group.rank();
    const auto part = group.Split(rank == 6 ? -1 : rank % 2, -rank);
    ASSERT_OK(part);
    ASSERT_EQ(*part == nullptr, rank == 6);
    if (*part != nullptr) {
      std::vector<int> members(3);
      EXPECT_OK((*part)->AllGather(&rank, members.data(), 1, DataType::kInt32));
      EXPECT_EQ(members, (rank % 2 == 0 ? std::vector{4, 2, 0} : std::vector{5, 3, 1}));
    }
    EXPECT_EQ(AllReduced(group, ArrayOf<int>({rank}), DataType::kInt32), ArrayOf<int>({21}));
  });
}

TEST_P(ResultsTest, NoRankLeavesABarrierBeforeAllHaveCome) {
  std::atomic<int> arrivals = 0;
  OnRanks(18, [&](Communicator& group) {
    for (int round = 1; round <= 18; ++round) {
      if (group.rank() + 1 == round) std::this_thread::sleep_for(std::chrono::milliseconds(3));
      ++arrivals;
      EXPECT_OK(group.Barrier());
      EXPECT_GE(arrivals, 18 * round);
    }
  });
}

TEST_P(ResultsTest, TheCallersRoundingModeHasNoEffectAndIsKept) {
  OnRanks(2, [](Communicator& group) {
    std::fesetround(FE_UPWARD);
    const Array mine = ArrayOf<float>({group.rank() == 0 ? 1 : 0x1p-30F});
    EXPECT_EQ(AllReduced(group, mine, DataType::kFloat32), ArrayOf<float>({1}));
    volatile float one = 1;
    EXPECT_GT(one + 0x1p-30F, 1);
  });
}

SAMESUM_ON_EVERY_WIRING(ResultsTest);

}  // namespace
}  // namespace samesum
