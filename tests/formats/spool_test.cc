#include "formats/io/spool.h"

#include <sys/resource.h>

#include <csignal>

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

}  // namespace
}  // namespace samesum
