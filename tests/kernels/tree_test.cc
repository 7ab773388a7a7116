#include "kernels/tree.h"

#include <list>

#include "tests/support/devices.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

// The other definition of the tree: pairs, level by level.
float SumByLevels(std::vector<float> level) {
  while (level.size() > 1) {
    std::vector<float> next;
    for (size_t i = 0; i < level.size(); i += 2) {
      next.push_back(i + 1 < level.size() ? level[i] + level[i + 1] : level[i]);
    }
    level = next;
  }
  return level[0];
}

class TreeTest : public DeviceTest {
 protected:
  // Each run is reduced to its subtree sums, as a worker would, and then those are folded.
  static float SumInRuns(const std::vector<float>& leaves, const std::vector<int64_t>& run_ends) {
    const int64_t n = std::ssize(leaves);
    std::list<float> sums;
    std::vector<Addend> addends;
    SubtreeStack stack(n);
    int64_t begin = 0;
    for (const int64_t end : run_ends) {
      const size_t before = sums.size();
      ForEachSubtree({begin, end}, n, [&](Range subtree) {
        device().Tree(subtree.size(), &leaves[subtree.begin], &sums.emplace_back());
        addends.push_back({&sums.back(), stack.Push(subtree)});
      });
      EXPECT_LE(sums.size() - before, 2 * std::bit_width(leaves.size()));
      begin = end;
    }
    EXPECT_EQ(stack.size(), 1);
    float sum = kUnwritten;
    device().Fold(addends, {0, 1}, &sum);
    return sum;
  }
};

TEST_P(TreeTest, AddsPairsLevelByLevel) {
  for (const int n : {1, 2, 3, 7, 31, 32, 33, 65, 1000, 1024, 1025, 4099, 70'001}) {
    const std::vector<float> leaves = Rng(n).Mixed(n);
    float sum = kUnwritten;
    device().Tree(n, leaves.data(), &sum);
    EXPECT_TRUE(SameBits({sum}, {SumByLevels(leaves)})) << n << " leaves";
  }
}

TEST_P(TreeTest, EveryWayOfCuttingTheLeavesGivesOneSum) {
  for (int n = 1; n <= 13; ++n) {
    const std::vector<float> leaves = Rng(n).Mixed(n, 4);
    for (int cuts = 0; cuts < 1 << (n - 1); ++cuts) {
      std::vector<int64_t> ends;
      for (int end = 1; end <= n; ++end) {
        if (end == n || (cuts >> (end - 1) & 1) != 0) ends.push_back(end);
      }
      ASSERT_TRUE(SameBits({SumInRuns(leaves, ends)}, {SumByLevels(leaves)})) << n << " " << cuts;
    }
  }
}

TEST_P(TreeTest, RandomCutsOfManyLeavesGiveOneSum) {
  for (int seed = 0; seed < 100; ++seed) {
    Rng rng(seed);
    const int64_t n = rng.Between(14, 3000);
    const std::vector<float> leaves = rng.Mixed(n, 4);
    std::vector<int64_t> ends = {n};
    for (int64_t i = rng.Between(0, 20); i > 0; --i) ends.push_back(rng.Between(0, n));
    std::ranges::sort(ends);
    ASSERT_TRUE(SameBits({SumInRuns(leaves, ends)}, {SumByLevels(leaves)})) << "seed " << seed;
  }
}

TEST_P(TreeTest, FoldsEachElementAloneAndInPlace) {
  for (int seed = 0; seed < 30; ++seed) {
    Rng rng(seed);
    const int64_t leaves = rng.Between(1, seed < 25 ? 11 : 70);
    const int64_t n = rng.Between(4, 700);
    std::vector<std::vector<float>> arrays(leaves);
    std::vector<Addend> addends;
    for (int64_t leaf = 0; leaf < leaves; ++leaf) {
      arrays[leaf] = rng.Mixed(n);
      addends.push_back({arrays[leaf].data(), MergesAfter(leaf, leaves)});
    }
    std::vector<float>& sum = arrays[rng.Between(0, leaves - 1)];
    std::vector<float> expected = sum;
    for (int64_t i = 3; i < n - 1; ++i) {
      std::vector<float> column(leaves);
      for (int64_t leaf = 0; leaf < leaves; ++leaf) column[leaf] = arrays[leaf][i];
      expected[i] = SumByLevels(column);
    }
    device().Fold(addends, {3, n - 1}, sum.data());
    ASSERT_TRUE(SameBits(sum, expected)) << "seed " << seed;
  }
}

SAMESUM_ON_EVERY_DEVICE(TreeTest);

}  // namespace
}  // namespace samesum
