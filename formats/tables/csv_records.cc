#include "formats/tables/csv_records.h"

#include <algorithm>

#include "base/status.h"

namespace samesum {
namespace {

std::string_view Trimmed(std::string_view cell) {
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view blank : {" ", "\t", "\xC2\xA0"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return cell;
}

}  // namespace

size_t CsvRecord::FilledWidth() const {
  return cells.rend() - std::find_if(cells.rbegin(), cells.rend(),
                                     [](std::string_view cell) { return !cell.empty(); });
}

absl::StatusOr<std::string_view> CsvRecords::TakeCell() {
  const auto is_blank = [&](char c) { return c == ' ' || (c == '\t' && separator_ != '\t'); };
  const auto ends_cell = [&](char c) { return c == separator_ || c == '\n' || c == '\r'; };
  while (!rest_.empty() && is_blank(rest_[0])) rest_.remove_prefix(1);
  size_t closing = 0;
  if (rest_.starts_with('"')) {
    for (closing = rest_.find('"', 1);
         closing != std::string_view::npos && rest_.substr(closing).starts_with("\"\"");) {
      closing = rest_.find('"', closing + 2);
    }
    if (closing == std::string_view::npos)
      return Invalid("line %d: a quote is never closed", line_);
    line_ += std::ranges::count(rest_.substr(0, closing), '\n');
  }
  const size_t end = std::find_if(rest_.begin() + closing, rest_.end(), ends_cell) - rest_.begin();
  const std::string_view cell = Trimmed(rest_.substr(0, end));
  rest_.remove_prefix(end);
  return closing > 0 && cell.size() == closing + 1 ? Trimmed(cell.substr(1, closing - 1)) : cell;
}

absl::StatusOr<bool> CsvRecords::Next(CsvRecord& record) {
  constexpr size_t kMostCells = 1 << 24;
  while (!rest_.empty() && rest_ != "\x1A") {
    record.line = line_;
    record.cells.clear();
    const bool quoted = rest_.starts_with('"');
    for (bool more = true; more;) {
      ASSIGN_OR_RETURN(const std::string_view cell, TakeCell());
      if (separator_ != ' ' || !cell.empty()) record.cells.push_back(cell);
      if (record.cells.size() > kMostCells)
        return Invalid("line %d: has over %d cells", line_, kMostCells);
      more = rest_.starts_with(separator_);
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(rest_.size(), 1));
    }
    ++line_;
    // This is how a table of one column tells an empty cell from an empty row.
    if (quoted && record.cells.size() == 1) return true;
    if (!std::ranges::all_of(record.cells, &std::string_view::empty)) return true;
  }
  return false;
}

}  // namespace samesum
