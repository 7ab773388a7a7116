#include <zlib.h>

#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "formats/arrays/safetensors.h"
#include "formats/io/user_file.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

std::string NpyOf(const std::string& descr, const std::string& shape, const std::string& data) {
  return Npy("{'descr': '" + descr + "', 'fortran_order': False, 'shape': " + shape + "}", data);
}

std::string SafetensorsOf(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header + data;
}

std::string Gzipped(const std::string& content) {
  const TempFolder folder;
  gzFile file = gzopen((folder / "x").c_str(), "wb");
  gzwrite(file, content.data(), content.size());
  gzclose(file);
  return ContentOf(folder / "x");
}

absl::StatusOr<Tensor> ArrayIn(const std::string& file) { return ParseArray(Bytes::Own(file)); }

std::string TwoByThreeIdx() { return "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\x01\x02\x03\x04\x05\xFF"s; }

TEST(ArrayFileTest, ReadsIdxGzippedOrNot) {
  for (const std::string& file : {TwoByThreeIdx(), Gzipped(TwoByThreeIdx())}) {
    const Tensor array = Must(ArrayIn(file));
    EXPECT_THAT(array.shape, ElementsAre(2, 3));
    EXPECT_THAT(array.ToFloats(), ElementsAre(1, 2, 3, 4, 5, 255));
  }
  EXPECT_THAT(Must(ArrayIn("\0\0\x0B\x01\0\0\0\x02\x01\x00\xFF\xFE"s)).ToFloats(),
              ElementsAre(256, -2));
}

TEST(ArrayFileTest, ReadsNpyInFortranOrderAndBigEndian) {
  const Tensor array = Must(ArrayIn(Npy("{'shape': (2, 3), 'fortran_order': True, 'descr': '>u2'}",
                                        "\0\1\0\4\0\2\0\5\0\3\1\0"s)));
  EXPECT_THAT(array.ToFloats(), ElementsAre(1, 2, 3, 4, 5, 256));
}

// By way of binary64 this would round twice, and down.
TEST(ArrayFileTest, RoundsALargeIntegerOnce) {
  const int64_t value = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  const std::string data(reinterpret_cast<const char*>(&value), 8);
  EXPECT_THAT(Must(ArrayIn(NpyOf("<i8", "(1,)", data))).ToFloats(), ElementsAre(0x1.000002p60F));
}

TEST(ArrayFileTest, WhatItWritesItReadsBack) {
  const TempFolder folder;
  const Tensor array = Tensor::FromFloats({5, 1, 7}, Rng(1).Mixed(35));
  ASSERT_OK(WriteNpy(folder / "x.npy", array));
  ASSERT_OK(WriteFile(folder / "x.safetensors", SerializeSafetensors({{{"x", array}}})));
  for (const char* name : {"x.npy", "x.safetensors"}) {
    const Tensor read = Must(OpenArray(folder / name)).array;
    EXPECT_EQ(read.shape, array.shape);
    EXPECT_EQ(read.bytes.view(), array.bytes.view());
  }
}

TEST(ArrayFileTest, SaysWhatIsWrong) {
  const std::string entry = R"({"x":{"dtype":"U8","shape":[2],"data_offsets":)";
  const std::pair<std::string, std::string> cases[] = {
      {"", "empty"},
      {"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"s, "not .npy, .npz, IDX"},
      {NpyOf("<f4", "(3,)", "12345678"), "12 bytes, but 8 follow"},
      {NpyOf("<f4", "(1,)", "12345678"), "4 bytes, but 8 follow"},
      {NpyOf("<f4", "(4294967296, 4294967296)", ""), "too large"},
      {NpyOf("<f4", "(-1,)", ""), "negative"},
      {NpyOf("|O", "(1,)", "12345678"), "pickled"},
      {NpyOf("<c8", "(1,)", "12345678"), "\"<c8\""},
      {Npy("{'descr': [('a', '<f4')]}", ""), "structured"},
      {Npy("{'descr': '<f4', 'shape': ()}", "1234"), "needs descr, fortran_order and shape"},
      {Gzipped("\0\0\x08\x01\x7F\0\0\0"s), "too small to hold that"},
      {Gzipped(TwoByThreeIdx() + "more"), "more follow"},
      {SafetensorsOf(entry + "[0,2]}}", "1"), "cut short"},
      {SafetensorsOf(entry + "[0,3]}}", "123"), "must span"},
      {SafetensorsOf(entry + "[1,3]}}", "123"), "gap"},
      {SafetensorsOf(entry + R"([0,2]},"x":1})", "12"), "twice"},
      {SafetensorsOf("{}", ""), "0 tensors"},
      {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19", "from torch.save"},
  };
  for (const auto& [file, error] : cases) EXPECT_THAT(ErrorOf(ArrayIn(file)), HasSubstr(error));
}

TEST(ArrayFileTest, RefusesEveryTruncationAndSurvivesDamage) {
  Rng rng(2);
  for (const std::string& file :
       {TwoByThreeIdx(), Gzipped(TwoByThreeIdx()), NpyOf("<i2", "(2, 2)", "12345678"),
        SafetensorsOf(R"({"x":{"dtype":"F16","shape":[2],"data_offsets":[0,4]}})", "1234")}) {
    ASSERT_OK(ArrayIn(file));
    // A first byte alone may be a digit, which is a table.
    for (size_t size = 2; size < file.size(); ++size) {
      EXPECT_FALSE(ArrayIn(file.substr(0, size)).ok()) << size;
    }
    for (int trial = 0; trial < 2000; ++trial) {
      std::string damaged = file;
      damaged[rng.Between(0, std::ssize(file) - 1)] = static_cast<char>(rng.Between(0, 255));
      if (const auto array = ArrayIn(damaged); array.ok()) {
        ASSERT_EQ(array->bytes.size(), std::ssize(array->ToFloats()) * ItemSize(array->dtype));
      }
    }
  }
}

TEST(UserFileTest, ACopyOutlivesARewriteAndAMappingNoticesOne) {
  const TempFolder folder;
  const UserFile small = Must(UserFile::Open(folder.Write("small", "before")));
  const Bytes content = Must(small.Content());
  folder.Write("small", "");
  EXPECT_EQ(content.view(), "before");
  EXPECT_OK(small.CheckContentIsIntact());

  resize_file(folder.Write("large", ""), UserFile::kLargestCopy + 1);
  const UserFile large = Must(UserFile::Open(folder / "large"));
  EXPECT_OK(large.CheckContentIsIntact());
  folder.Write("large", "other");
  EXPECT_THAT(ErrorOf(large.CheckContentIsIntact()), HasSubstr("large: the file changed"));
}

TEST(UserFileTest, ALargeFileThatShrinksIsNoticedAndKillsNobody) {
  const TempFolder folder;
  const Path path = folder.Write("large", "x");
  resize_file(path, UserFile::kLargestCopy + 1);
  const UserFile file = Must(UserFile::Open(path));
  const Bytes content = Must(file.Content());
  EXPECT_OK(file.CheckContentIsIntact());
  resize_file(path, 0);
  EXPECT_EQ(content.view().back(), 0);
  EXPECT_THAT(ErrorOf(file.CheckContentIsIntact()), HasSubstr("changed"));
}

}  // namespace
}  // namespace samesum
