#include "formats/arrays/array_file.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::StatusOr<Tensor> TableIn(const std::string& text, const ArrayChoice& choice) {
  return ParseArray(Bytes::Own(text), choice);
}

std::vector<float> CellsOf(const std::string& text, const ArrayChoice& choice) {
  return Must(TableIn(text, choice)).ToFloats();
}

ArrayChoice Target(const std::string& name, const std::string& encoding = "") {
  return {.targets = true, .target_columns = {name}, .encoding = encoding};
}

std::string InMemory(std::u16string_view text) {
  return {reinterpret_cast<const char*>(text.data()), 2 * text.size()};
}

TEST(TableTest, FindsANameWithAQuoteInEitherSpelling) {
  for (const char* name : {R"(size 5" class)", R"(size 5"" class)", R"(SIZE 5" class)"}) {
    EXPECT_THAT(CellsOf("a,\"size 5\"\" class\"\n1,2\n", Target(name)), ElementsAre(2));
    EXPECT_THAT(CellsOf("a\tsize 5\" class\n1\t2\n", Target(name)), ElementsAre(2));
  }
}

TEST(TableTest, DecodesByTheMarkOrAsStated) {
  EXPECT_THAT(CellsOf(InMemory(u"\uFEFFa,y😀\n1,2\n"), Target("y😀")), ElementsAre(2));
  EXPECT_THAT(CellsOf(InMemory(u"a,y😀\n1,2\n"), Target("y😀", "utf-16le")), ElementsAre(2));
  EXPECT_THAT(CellsOf("a;\x80\n1;2\n", Target("€", "windows-1252")), ElementsAre(2));
  EXPECT_THAT(ErrorOf(TableIn("1\n", Target("y", "ansi"))), HasSubstr(R"("ansi" is unknown)"));
}

TEST(TableTest, DamagedTextMattersOnlyInACellThatIsRead) {
  const std::string half_an_emoji = InMemory(
                                        u"\uFEFFa,y\n1\xD83D"
                                        u"2,3\n4,5\n") +
                                    "\n";
  EXPECT_THAT(CellsOf(half_an_emoji, Target("y")), ElementsAre(3, 5));
  EXPECT_THAT(ErrorOf(TableIn(half_an_emoji, Target("a"))), HasSubstr("is not a plain number"));
  EXPECT_THAT(CellsOf("note,Größe\n\xF6,3\n", Target("Größe")), ElementsAre(3));
}

TEST(TableTest, AMissingNameListsTheHeaderAndBlamesTheEncodingIfItMay) {
  EXPECT_THAT(ErrorOf(TableIn("Größe,b\u00A0c\n1,2\n", Target("Höhe"))),
              testing::EndsWith(R"(named "Höhe"; its columns are "Größe", "b\xc2\xa0c")"));
  EXPECT_THAT(ErrorOf(TableIn("Gr\xF6\xDF"
                              "e,b\n1,2\n",
                              Target("Größe"))),
              HasSubstr(R"("Gr\xf6\xdfe", "b"; that is not UTF-8, so set data.encoding)"));
}

TEST(TableTest, TextInAnIgnoredColumnDoesNotChooseTheSeparator) {
  const ArrayChoice choice{.target_columns = {"y"}, .ignore_columns = {"tags"}};
  for (const std::string tags : {"3|5|7", "3;5;7", "3 5 7"})
    EXPECT_THAT(CellsOf("tags,a,y\n" + tags + ",1,2\n", choice), ElementsAre(1)) << tags;
}

TEST(TableTest, TakesAStatedSeparator) {
  EXPECT_THAT(CellsOf("1,5\n2,25\n", {.separator = ";"}), ElementsAre(1.5, 2.25));
  EXPECT_THAT(CellsOf("a:b\n1:2\n", {.separator = ":"}), ElementsAre(1, 2));
  for (const char* separator : {"tab", ".", "\""})
    EXPECT_THAT(ErrorOf(TableIn("1\n", {.separator = separator})), HasSubstr("one character"));
}

TEST(TableTest, AHeaderThatIsOneCellShortStandsAboveRowNames) {
  for (const char* text :
       {"\"a\" \"y\"\n\"1\" 0.5 7\n\"2\" 1.5 8\n", "a\ty\nMazda RX4\t0.5\t7\nValiant\t1.5\t8\n",
        "a,y\n9,0.5,7\n3,1.5,8\n"}) {
    EXPECT_THAT(CellsOf(text, Target("y")), ElementsAre(7, 8));
    EXPECT_THAT(CellsOf(text, {.target_columns = {"y"}, .header = true}), ElementsAre(0.5, 1.5));
    EXPECT_THAT(CellsOf(text, {.row_size = 2}), ElementsAre(0.5, 7, 1.5, 8));
  }
}

TEST(TableTest, ATitleOrADecimalCommaIsNotTakenForThat) {
  EXPECT_THAT(CellsOf("Sales\n1\t5\n2\t6\n", {.row_size = 2}), ElementsAre(1, 5, 2, 6));
  EXPECT_THAT(CellsOf("Sales\n1\t5\n2\t6\n", {}), ElementsAre(1, 5, 2, 6));
  EXPECT_THAT(CellsOf("y\na\ty\n2\t6\n3\t7\n", Target("y")), ElementsAre(6, 7));
  for (const char* text : {"y\n1,5\n2,5\n", "a,y\n0.5,1,2\n1.5,3,4\n", "a,y\n1,1,2\n1,3,4\n"})
    EXPECT_THAT(ErrorOf(TableIn(text, Target("y"))), HasSubstr("has no header"));
}

TEST(TableTest, FindsEachOfVeryManyColumns) {
  constexpr int kColumns = 40'000;
  ArrayChoice choice;
  std::string header;
  std::string row;
  std::vector<float> expected;
  for (int column = 0; column < kColumns; ++column) {
    header += absl::StrFormat("gene%d,", column);
    row += absl::StrFormat("%d.5,", column);
    choice.input_columns.push_back(absl::StrFormat("Gene%d", kColumns - 1 - column));
    expected.push_back(static_cast<float>(kColumns - column) - 0.5F);
  }
  EXPECT_EQ(CellsOf(header + "\n" + row, choice), expected);
}

}  // namespace
}  // namespace samesum
