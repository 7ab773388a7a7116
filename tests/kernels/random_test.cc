#include "kernels/random.h"

#include <map>

#include "tests/support/devices.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

using ::testing::ElementsAre;

// The vectors that Philox's authors publish with Random123.
TEST(PhiloxTest, GivesThePublishedAnswers) {
  EXPECT_THAT(Philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(Philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

class RandomBlocksTest : public DeviceTest {};

TEST_P(RandomBlocksTest, MatchScalarPhiloxAcrossACarry) {
  const RandomAddress address{0xFEDCBA9876543210, Purpose::kShuffle, 77, 0x89ABCDEF};
  const uint64_t first = (uint64_t{1} << 32) - 11;
  std::vector<PhiloxBlock> blocks(37);
  device().RandomBlocks(address, first, std::ssize(blocks), blocks.data());
  for (size_t i = 0; i < blocks.size(); ++i) EXPECT_EQ(blocks[i], address.At(first + i)) << i;
}

SAMESUM_ON_EVERY_DEVICE(RandomBlocksTest);

TEST(NormalTest, HasTheMomentsOfANormalCutOffAtTwo) {
  std::vector<float> values(200'000);
  FillNormal({.seed = 1}, 2, values);
  double sum = 0;
  double squares = 0;
  for (const double value : values) {
    ASSERT_LE(std::abs(value), 2);
    sum += value;
    squares += value * value;
  }
  EXPECT_NEAR(sum / 200'000, 0, 0.006);
  EXPECT_NEAR(std::sqrt(squares / 200'000), 0.879626, 0.004);
}

TEST(ShuffleTest, MakesEveryOrderAboutEquallyOften) {
  std::map<std::vector<int64_t>, int> counts;
  std::vector<int64_t> order(4);
  for (uint32_t epoch = 0; epoch < 24'000; ++epoch) {
    ShuffleRows(5, epoch, order);
    ++counts[order];
  }
  EXPECT_EQ(counts.size(), 24U);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 130);
}

}  // namespace
}  // namespace samesum
