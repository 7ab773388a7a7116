// Checkpoints that lie in shards.

#include <numeric>
#include <string>
#include <vector>

#include "formats/runs/pieces.h"
#include "formats/runs/run_folder.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

Tensor Counting(const Shape& shape) {
  std::vector<float> values(ElementCount(shape));
  std::iota(values.begin(), values.end(), 0.5F);
  return Tensor::FromFloats(shape, values);
}

// Of a model with one tensor, cut evenly.
Checkpoint InShards(const RunFiles& run, int64_t step, int ranks) {
  const Path manifest = run.checkpoint(step);
  for (int rank = 0; rank < ranks; ++rank) {
    const Range own = Share{rank, ranks}.Of(12);
    Checkpoint shard{step};
    AddPiece("weights/a@1.weight", {own.begin, Counting({12}).Rows(own).bytes}, shard.tensors);
    EXPECT_TRUE(WriteCheckpoint(ShardPath(manifest, rank, ranks), shard).ok());
  }
  return Must(ReadShards(manifest, step, ranks, {{"a@1.weight", {3, 4}}}));
}

TEST(ShardFilesTest, JoinToTheWeightsOfTheWholeAndGoWithTheirManifest) {
  const TempFolder scratch;
  const auto folder = Must(RunFolder::Create(scratch / "run", false, {}));
  const RunFiles& run = folder->files();
  const std::string whole = Must(folder->Save({0, {{"weights/a@1.weight", Counting({3, 4})}}}));
  InShards(run, 1, 5);  // An attempt that came to nothing.
  EXPECT_EQ(Must(folder->Save(InShards(run, 1, 3))), whole);
  EXPECT_EQ(run.Shards().size(), 3);

  // A step that is saved once more keeps the shards that its manifest lists.
  Must(folder->Save(InShards(run, 1, 2)));
  const Tensors weights = Must(JoinWeights(Must(folder->LatestCheckpoint()))).Weights();
  ASSERT_EQ(weights.size(), 1);
  EXPECT_EQ(weights.at("a@1.weight").shape, Shape({3, 4}));
  EXPECT_EQ(weights.at("a@1.weight").bytes.view(), Counting({12}).bytes.view());

  for (const int64_t step : {2, 3}) Must(folder->Save(InShards(run, step, 2)));
  EXPECT_EQ(run.Shards().size(), 4);
}

TEST(ShardFilesTest, AShardThatTheManifestDoesNotListIsDamage) {
  const TempFolder scratch;
  const auto folder = Must(RunFolder::Create(scratch / "run", false, {}));
  const Path manifest = folder->files().checkpoint(1);
  Must(folder->Save(InShards(folder->files(), 1, 2)));
  Checkpoint other{1};
  AddPiece("weights/a@1.weight", {6, Counting({6}).bytes}, other.tensors);
  ASSERT_TRUE(WriteCheckpoint(ShardPath(manifest, 1, 2), other).ok());
  const absl::Status status = ReadCheckpoint(manifest).status();
  EXPECT_TRUE(IsDamage(status));
  EXPECT_THAT(MessageOf(status), HasSubstr("shard-2-of-2.safetensors: is not the shard"));
}

}  // namespace
}  // namespace samesum
