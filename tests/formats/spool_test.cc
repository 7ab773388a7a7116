#include "formats/io/spool.h"

#include <sys/resource.h>

#include <csignal>

#include "formats/io/chunks.h"
#include "formats/io/sha256.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

class SpoolTest : public ::testing::Test {
 protected:
  Bytes Through(const std::optional<Path>& where) const {
    constexpr int64_t kPiece = 700'001;
    Spool spool(where, content.size());
    for (int64_t at = 0; at < content.size(); at += kPiece)
      spool.Append(content.Slice(at, kPiece).view());
    EXPECT_EQ(spool.size(), content.size());
    Bytes bytes = Must(std::move(spool).Finish());
    // Hashing drops a mapping's pages, which must then come back as they were.
    EXPECT_EQ(Sha256({&bytes, 1}), Sha256(content.view()));
    EXPECT_TRUE(bytes.view() == content.view());
    return bytes;
  }

  const TempFolder folder;
  const Bytes content = Bytes::Own(Rng(1).Mixed(1'100'000));
};

TEST_F(SpoolTest, PutsLargeContentInAFileThatHasNoName) {
  const Bytes bytes = Through(folder.path());
  EXPECT_TRUE(bytes.mapped());
  EXPECT_TRUE(is_empty(folder.path()));
}

TEST_F(SpoolTest, UsesMemoryWithoutAFolder) {
  EXPECT_FALSE(Through(std::nullopt).mapped());
  EXPECT_FALSE(Through(folder / "missing").mapped());
}

TEST_F(SpoolTest, LosesNothingWhenTheFileStopsGrowing) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &before), 0);
  const rlimit tight{2'000'000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tight), 0);
  const bool mapped = Through(folder.path()).mapped();
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &before), 0);
  std::signal(SIGXFSZ, handler);
  EXPECT_FALSE(mapped);
}

TEST_F(SpoolTest, ManySmallTensorsDoNotStayInMemory) {
  Tensors sent;
  for (int64_t i = 0; i < 40; ++i) {
    const int64_t size = i == 30 ? 0 : 400'001 + i;
    sent[std::to_string(100 + i)] = {v1::U8, {size}, content.Slice(1000 * i, size)};
  }
  ChunkAssembler assembler(1 << 30, folder.path());
  Chunks chunks;
  SplitIntoChunks(sent, chunks, [&](bool /*more*/) {
    for (const v1::TensorChunk& chunk : chunks) EXPECT_OK(assembler.Add(chunk));
    return true;
  });
  const Tensors received = Must(assembler.Finish());
  ASSERT_EQ(received.size(), sent.size());
  int64_t in_memory = 0;
  for (const auto& [name, tensor] : received) {
    EXPECT_TRUE(tensor.bytes.view() == sent[name].bytes.view()) << name;
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.bytes.data()) % alignof(double), 0) << name;
    if (!tensor.bytes.mapped()) in_memory += tensor.bytes.size();
  }
  EXPECT_LE(in_memory, 4 << 20);
}

}  // namespace
}  // namespace samesum
