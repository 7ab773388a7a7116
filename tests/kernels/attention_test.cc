// Attention at sizes that cross a GPU's tiles and the blocks of keys.

#include <gtest/gtest.h>

#include <vector>

#include "ops/attention/kernels.h"
#include "tests/support/devices.h"
#include "tests/support/operators.h"

namespace samesum {
namespace {

struct AttentionShape {
  // The lengths of a row's texts. Padding has a negative one.
  std::vector<int32_t> texts;
  int64_t size;
  int64_t heads;
  int64_t key_heads;
  ops::Settings settings;
};

std::vector<float> BoundsOf(const std::vector<int32_t>& texts) {
  std::vector<int32_t> bounds;
  for (const int32_t length : texts) {
    const auto first = static_cast<int32_t>(bounds.size() / 2);
    for (int32_t at = first; at < first + std::abs(length); ++at)
      bounds.insert(bounds.end(), {length > 0 ? first : at, length > 0 ? first + length : at});
  }
  return AsBits(bounds);
}

class AttentionTest : public DeviceTest {};

TEST_P(AttentionTest, HasTheReferencesBitsAlsoBesideValuesThatAreNotFinite) {
  const std::vector<AttentionShape> shapes = {
      {{128}, 64, 2, 2, {{"causal", true}, {"dropout", 0.1}}},
      {{3, -2, 66, 1, 9, -70}, 130, 2, 1, {{"causal", true}, {"dropout", 0.3}}},
      {{-1, 69, 5}, 7, 3, 1, {{"dropout", 0.5}}},
      {{30, 271}, 4, 1, 1, {{"causal", true}}},
      {{-3, 600}, 5, 1, 1, {{"causal", true}, {"window", 41}}},
      {{65}, 256, 1, 1, {}},
  };
  Rng rng(1);
  for (const AttentionShape& shape : shapes) {
    ops::Operands operands{.inputs = {{}, {}, {}, BoundsOf(shape.texts)}};
    const int64_t length = std::ssize(operands.inputs[3]) / ops::kTextBounds;
    const ops::TensorType queries{{length, shape.heads * shape.size}};
    const ops::TensorType keys{{length, shape.key_heads * shape.size}};
    ops::Settings settings = shape.settings;
    settings.SetDefault("heads", shape.heads);
    const auto op =
        MakeOperator("attention", settings,
                     {queries, keys, keys, {{length, ops::kTextBounds}, Element::kInt32}});
    for (const int part : {0, 1, 2})
      operands.inputs[part] = rng.Mixed((part == 0 ? queries : keys).size(), 2);
    operands.output_gradient = rng.Mixed(queries.size(), 2);
    const auto agree = [&] {
      return SameBits(OrDie(ops::RunOnce(*op, bare_device(), operands)),
                      OrDie(ops::RunOnce(*op, plain(), operands)));
    };
    EXPECT_TRUE(agree()) << length << " positions";
    // Those who do not see these positions must stay finite.
    operands.inputs[2][(length - 6) * keys.channels()] = kInf;
    operands.inputs[1][(length - 2) * keys.channels()] = kNan;
    operands.output_gradient[9 * queries.channels() + 1] = -kInf;
    EXPECT_TRUE(agree()) << length << " positions, some not finite";
  }
}

TEST_P(AttentionTest, OnlyAGpuLimitsTheLength) {
  const auto op = MakeOperator("attention", {{"heads", 1}}, {{{ops::Heads::kLongestOnGpu + 1, 3}}});
  EXPECT_EQ(op->Prepare(bare_device(), {}).status().message(),
            TestsGpus() ? "attention: on a GPU, a row has at most 524032 positions" : "");
}

SAMESUM_ON_EVERY_DEVICE(AttentionTest);

}  // namespace
}  // namespace samesum
