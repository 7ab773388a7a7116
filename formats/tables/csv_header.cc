#include "formats/tables/csv_header.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "base/status.h"
#include "base/text.h"

namespace samesum {
namespace {

std::string WithSingleQuotes(const std::string& name) {
  return absl::StrReplaceAll(name, {{R"("")", R"(")"}});
}

// From the strictest to the loosest.
std::array<std::string, 3> Spellings(const std::string& name) {
  const std::string plain = WithSingleQuotes(name);
  return {name, plain, absl::AsciiStrToLower(plain)};
}

}  // namespace

CsvHeader::CsvHeader(std::span<const std::string_view> cells) : cells_(cells.begin(), cells.end()) {
  for (size_t column = 0; column < size(); ++column) {
    const auto spellings = Spellings(NameOf(column));
    for (size_t i = 0; i < spellings.size(); ++i) columns_[i][spellings[i]].push_back(column);
  }
}

std::span<const size_t> CsvHeader::Find(const std::string& name) const {
  const auto spellings = Spellings(name);
  for (size_t i = 0; i < spellings.size(); ++i) {
    if (const auto found = columns_[i].find(spellings[i]); found != columns_[i].end())
      return found->second;
  }
  return {};
}

bool CsvHeader::HasAny(const std::vector<std::string>& names) const {
  return std::ranges::any_of(names, [&](const std::string& name) { return !Find(name).empty(); });
}

std::string CsvHeader::NameOf(size_t column) const { return EscapeInvalidUtf8(cells_[column]); }

std::string CsvHeader::QuotedName(size_t column) const {
  return Quoted(WithSingleQuotes(std::string(cells_[column])));
}

std::string CsvHeader::Describe() const {
  constexpr size_t kMostListed = 12;
  if (empty()) return "it has no header";
  std::string text = "its columns are ";
  for (size_t column = 0; column < std::min(size(), kMostListed); ++column)
    text += (column == 0 ? "" : ", ") + QuotedName(column);
  if (size() > kMostListed) text += absl::StrFormat(" and %d more", size() - kMostListed);
  if (std::ranges::any_of(cells_, [](std::string_view cell) { return ValidUtf8(cell) != cell; }))
    text += R"(; that is not UTF-8, so set data.encoding, such as to "windows-1252")";
  return text;
}

}  // namespace samesum
