#include "formats/runs/run_folder.h"

#include "formats/io/chunks.h"
#include "formats/io/sha256.h"
#include "formats/runs/run_replacement.h"
#include "samesum/v1/coordinator.pb.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

using ::testing::HasSubstr;

v1::StepResult StepWith(int64_t number, float loss) {
  v1::StepResult step;
  step.set_step(number);
  step.set_loss(loss);
  v1::TensorDigests& tensor = *step.add_tensors();
  tensor.set_name("a\"b.weight");
  tensor.set_gradient(DigestText(1));
  tensor.set_weights(DigestText(0xABC));
  step.set_state_digest(DigestText(UINT64_MAX));
  return step;
}

Checkpoint CheckpointAt(int64_t step) {
  return {step, {{"weights/w", Tensor::FromFloats({9}, Rng(step).Mixed(9))}}};
}

TEST(LedgerTest, HasTheDocumentedText) {
  const TempFolder folder;
  const auto run = Must(RunFolder::Create(folder.path(), false, {}));
  ASSERT_OK(run->ledger().Append(StepWith(1, 0.1F)));
  const std::string text =
      R"({"step":1,"loss":0.100000001,"gradients":{"a\"b.weight":"0000000000000001"},)"
      R"("weights":{"a\"b.weight":"0000000000000abc"},"state":"ffffffffffffffff","nan":0,"inf":0)";
  EXPECT_EQ(ContentOf(folder / "ledger.jsonl"),
            text + R"(,"chain":")" + Sha256(std::string(64, '0') + text) + "\"}\n");
}

TEST(LedgerTest, FindsAnyStepAndGivesBackTheBitsOfItsLoss) {
  const TempFolder folder;
  const auto run = Must(RunFolder::Create(folder.path(), false, {}));
  std::vector<float> losses = Rng(3).Mixed(150, 126);
  losses.insert(losses.end(), {0, 0x1p-149F, kInf, -kInf, kNan});
  for (int64_t i = 0; i < std::ssize(losses); ++i) {
    ASSERT_OK(run->ledger().Append(StepWith(i + 1, losses[i])));
  }
  std::vector<float> read;
  for (int64_t i = 1; i <= std::ssize(losses); ++i) {
    read.push_back(Must(run->ledger().Read({i, i + 1}))[0].loss());
  }
  EXPECT_TRUE(SameBits(read, losses));
  EXPECT_THAT(ErrorOf(run->ledger().Read({155, 157})), HasSubstr("step 156"));
}

TEST(RunFolderTest, KeepsTwoCheckpointsAndTheBatchesAfterTheOlder) {
  const TempFolder folder;
  const auto run = Must(RunFolder::Create(folder.path(), false, {}));
  for (int step = 1; step <= 4; ++step) ASSERT_OK(run->SaveBatch(step, CheckpointAt(step).tensors));
  std::string digest;
  for (const int step : {0, 2, 3}) digest = Must(run->Save(CheckpointAt(step)));
  EXPECT_EQ(digest, Sha256(ContentOf(folder / "weights.safetensors")));
  EXPECT_EQ(Must(run->LatestCheckpoint()).step, 3);
  std::vector<std::string> names;
  for (const auto& [name, bytes] : Must(run->Snapshot())) names.push_back(name);
  EXPECT_THAT(names, ::testing::ElementsAre("batches/step-000000003.safetensors",
                                            "batches/step-000000004.safetensors",
                                            "checkpoints/step-000000002.safetensors",
                                            "checkpoints/step-000000003.safetensors", "job.json",
                                            "ledger.jsonl", "weights.safetensors"));
}

TEST(RunFolderTest, NoticesAFlippedBitInACheckpoint) {
  const TempFolder folder;
  ASSERT_OK(WriteCheckpoint(folder / "c", CheckpointAt(7)));
  std::string bytes = ContentOf(folder / "c");
  bytes.back() ^= 1;
  EXPECT_THAT(ErrorOf(ReadCheckpoint(folder.Write("c", bytes))), HasSubstr("checksum"));
}

TEST(RunFolderTest, ReplacesOnlyARunThatIsOverAndOnlyWhenAsked) {
  const TempFolder folder;
  auto run = Must(RunFolder::Create(folder.path(), false, {}));
  folder.Write("notes.txt", "mine");
  EXPECT_THAT(ErrorOf(RunFolder::Create(folder.path(), true, {})), HasSubstr("under way"));
  run.reset();
  EXPECT_THAT(ErrorOf(RunFolder::Create(folder.path(), false, {})), HasSubstr("--overwrite"));
  EXPECT_OK(RunFolder::Create(folder.path(), true, {}));
  EXPECT_EQ(ContentOf(folder / "notes.txt"), "mine");
  remove(folder / "ledger.jsonl");
  EXPECT_THAT(ErrorOf(RunFolder::Create(folder.path(), true, {})), HasSubstr("holds no run"));
}

TEST(RunCopyTest, WritesOnlyTheFilesOfARun) {
  const TempFolder folder;
  RunCopy copy = Must(RunCopy::Start(folder / "copy", false));
  for (const char* name : {"../job.json", "checkpoints/../../step-1.safetensors", "other"}) {
    EXPECT_THAT(ErrorOf(copy.StartFile(name)), HasSubstr("no file of a run"));
  }
}

struct Tape {
  bool Write(const v1::PredictRequest& message) {
    messages.push_back(message);
    return true;
  }
  bool Read(v1::PredictRequest* message) {
    if (next == messages.size()) return false;
    *message = messages[next++];
    return true;
  }
  std::vector<v1::PredictRequest> messages;
  size_t next = 0;
};

TEST(ChunksTest, LargeAndEmptyTensorsArriveWholeInSmallMessages) {
  const Tensors tensors = {{"a", Tensor::FromFloats({3, 400'001}, Rng(4).Mixed(1'200'003))},
                           {"b", Tensor::FromFloats({0, 2}, {})},
                           {"c", Tensor::FromFloats({}, {1.5F})}};
  Tape tape;
  v1::PredictRequest message;
  message.set_job_id("id");
  ASSERT_TRUE(WriteWithTensors(tape, message, tensors));
  for (const auto& part : tape.messages) EXPECT_LT(part.ByteSizeLong(), size_t{2} << 20);

  const Tensors read = Must(ReadWithTensors(tape, message, 5 << 20));
  EXPECT_EQ(message.job_id(), "id");
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(read.at(name).shape, tensor.shape);
    EXPECT_TRUE(read.at(name).bytes.view() == tensor.bytes.view());
  }
  tape.next = 0;
  EXPECT_THAT(ErrorOf(ReadWithTensors(tape, message, 4 << 20)), HasSubstr("limit"));
  tape.next = 0;
  tape.messages.erase(tape.messages.begin() + 1);
  EXPECT_THAT(ErrorOf(ReadWithTensors(tape, message, 5 << 20)), HasSubstr("came"));
}

TEST(LedgerLineTest, ACountThatNoIntegerHoldsIsRefused) {
  EXPECT_THAT(ErrorOf(ParseLedgerLine(R"({"step":1222222222222222222222222222,"loss":1})")),
              ::testing::HasSubstr("not a whole number"));
}

}  // namespace
}  // namespace samesum
