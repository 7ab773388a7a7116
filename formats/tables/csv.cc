#include "formats/tables/csv.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "base/machine.h"
#include "base/status.h"
#include "formats/tables/csv_cells.h"
#include "formats/tables/csv_layout.h"
#include "formats/tables/decoding.h"

namespace samesum {
namespace {

// What spreadsheets write beside a row that sums up the others.
bool IsSummaryLabel(std::string_view cell) {
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return IsWord(cell, {"total", "totals", "grand total", "subtotal", "sum", "average", "mean",
                       "summe", "gesamt", "ergebnis", "gesamtergebnis", "somme", "totale", "totaal",
                       "suma", "summa", "Итого", "合计", "合計"});
}

class TableReader {
 public:
  TableReader(CsvLayout layout, const ArrayChoice& choice)
      : choice_(choice),
        width_(layout.width),
        header_(std::move(layout.header)),
        records_(layout.later_rows),
        record_(std::move(layout.first_row)) {}

  absl::StatusOr<Tensor> Read() && {
    ASSIGN_OR_RETURN(const std::vector<size_t> columns, ChooseColumns());
    std::vector<bool> is_taken(width_);
    for (const size_t column : columns) {
      is_taken[column] = true;
      if (choice_.taken != nullptr && column < header_.size())
        choice_.taken->push_back(header_.NameOf(column));
    }
    DecimalMark mark(records_.separator());
    std::vector<float> values;
    for (bool more = true; more;) {
      if (record_.FilledWidth() > width_) {
        return Invalid("line %d, column %d: is past the table's %d columns", record_.line,
                       record_.FilledWidth(), width_);
      }
      for (const size_t column : columns) {
        ASSIGN_OR_RETURN(const double value, NumberIn(column));
        RETURN_IF_ERROR(mark.See(record_.cells[column], [&] { return Place(column); }));
        values.push_back(static_cast<float>(value));
      }
      if (choice_.warning != nullptr && choice_.warning->empty()) WarnOfSummary(is_taken);
      ASSIGN_OR_RETURN(more, records_.Next(record_));
    }
    RETURN_IF_ERROR(mark.Finish());
    const int64_t rows = std::ssize(values) / std::ssize(columns);
    return Tensor::FromFloats({rows, std::ssize(columns)}, std::move(values));
  }

 private:
  absl::StatusOr<std::vector<size_t>> ChooseColumns() const {
    const char* const side = choice_.targets ? "target" : "input";
    for (const std::string& name : choice_.ignore_columns) {
      if (choice_.has_ignored && header_.Find(name).empty()) {
        return Invalid("ignore_columns: the table has no column named %s; %s", Quoted(name),
                       header_.Describe());
      }
    }
    std::vector<size_t> columns;
    const std::vector<std::string>& named =
        choice_.targets ? choice_.target_columns : choice_.input_columns;
    if (choice_.targets && !named.empty() && header_.empty())
      return Invalid("target_columns: the table has no header");
    for (size_t i = 0; i < named.size() && !header_.empty(); ++i) {
      const std::span<const size_t> found = header_.Find(named[i]);
      if (found.size() != 1) {
        return Invalid("%s_columns: the table has %d columns named %s; %s", side, found.size(),
                       Quoted(named[i]), header_.Describe());
      }
      columns.push_back(found[0]);
    }
    if (!columns.empty()) return columns;

    std::vector<bool> is_left_out(width_);
    // pandas and R put the rows' numbers first, under no name.
    is_left_out[0] = !header_.empty() && header_.NameOf(0).empty();
    for (const auto* const names : {&choice_.target_columns, &choice_.ignore_columns}) {
      for (const std::string& name : *names) {
        for (const size_t column : header_.Find(name)) is_left_out[column] = true;
      }
    }
    for (size_t column = 0; column < width_; ++column) {
      if (!is_left_out[column]) columns.push_back(column);
    }
    if (columns.empty()) return Invalid("no column is left for the %ss", side);
    return columns;
  }

  absl::StatusOr<double> NumberIn(size_t column) const {
    if (column >= record_.cells.size()) {
      return Invalid("%s: the row ends before that; it starts with %s", Place(column),
                     Quoted(record_.cells.empty() ? "" : record_.cells[0]));
    }
    const std::string_view cell = record_.cells[column];
    if (cell.empty()) return Invalid("%s: the cell is empty", Place(column));
    if (const std::optional<double> value = CellNumber(cell)) return *value;
    const char* const advice = !absl::ascii_isalpha(cell[0]) || IsData(cell) ? ""
                               : choice_.targets ? "; classes must be numbers, from 0"
                                                 : "; data.ignore_columns leaves a column out";
    return Invalid("%s: %s is not a plain number%s", Place(column), Quoted(cell), advice);
  }

  void WarnOfSummary(const std::vector<bool>& is_taken) const {
    for (size_t column = 0; column < std::min(width_, record_.cells.size()); ++column) {
      if (is_taken[column] || !IsSummaryLabel(record_.cells[column])) continue;
      *choice_.warning = absl::StrFormat(
          "%s says %s, but the row is taken as data; delete it if it sums up others", Place(column),
          Quoted(record_.cells[column]));
      return;
    }
  }

  std::string Place(size_t column) const {
    return absl::StrFormat("line %d, column %d%s", record_.line, column + 1,
                           column < header_.size() ? " (" + header_.QuotedName(column) + ")" : "");
  }

  const ArrayChoice& choice_;
  const size_t width_;
  const CsvHeader header_;
  CsvRecords records_;
  CsvRecord record_;
};

}  // namespace

bool MayBeTable(std::string_view bytes, const ArrayChoice& choice) {
  const auto is_binary = [](uint8_t byte) { return byte < '\t'; };
  return !bytes.empty() && (!choice.encoding.empty() || HasUtf16Mark(bytes) ||
                            std::ranges::none_of(bytes.substr(0, 1024), is_binary));
}

absl::StatusOr<Tensor> ParseTable(std::string_view bytes, const ArrayChoice& choice) {
  RETURN_IF_ERROR(CheckFitsInMemory(2 * static_cast<double>(bytes.size()), "reading the table"));
  std::string decoded;
  if (!choice.encoding.empty() || HasUtf16Mark(bytes)) {
    ASSIGN_OR_RETURN(decoded, Decode(bytes, choice.encoding.empty() ? "UTF-16" : choice.encoding));
    bytes = decoded;
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  ASSIGN_OR_RETURN(CsvLayout layout, CsvLayout::Find(bytes, choice));
  return TableReader(std::move(layout), choice).Read();
}

}  // namespace samesum
