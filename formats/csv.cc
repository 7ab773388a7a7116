#include "formats/csv.h"

#include <absl/strings/ascii.h>
#include <absl/strings/charconv.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "base/machine.h"
#include "base/status.h"
#include "formats/csv_records.h"

namespace samesum {
namespace {

bool IsWord(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return absl::EqualsIgnoreCase({cell.data(), cell.size()}, {word.data(), word.size()});
  });
}

// With a decimal point or a decimal comma.
std::optional<double> CellNumber(std::string_view cell) {
  if (IsWord(cell, {"true", "false"})) return IsWord(cell, {"true"}) ? 1 : 0;
  thread_local std::string text;
  text = cell;
  if (text.starts_with("\xE2\x88\x92")) text.replace(0, 3, "-");
  if (text.starts_with('+') && !text.starts_with("+-")) text.erase(0, 1);
  if (text.find_first_of("xX(") != std::string::npos) return std::nullopt;
  std::ranges::replace(text, ',', '.');
  double value = 0;
  const auto [end, error] = absl::from_chars(text.data(), text.data() + text.size(), value);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// A cell that no header would have.
bool IsData(std::string_view cell) {
  const bool starts_as_number =
      !cell.empty() && cell.find_first_not_of("0123456789+-.,% ") == std::string_view::npos;
  return starts_as_number || CellNumber(cell) ||
         IsWord(cell, {"NA", "N/A", "#N/A", "null", "none", "?"});
}

size_t FilledWidth(const CsvRecord& record) {
  const auto last = std::find_if(record.cells.rbegin(), record.cells.rend(),
                                 [](std::string_view cell) { return !cell.empty(); });
  return record.cells.rend() - last;
}

// A table has one decimal mark. A comma might also group thousands.
class DecimalMark {
 public:
  explicit DecimalMark(char separator) : comma_is_certain_(separator == ';') {}

  absl::Status See(std::string_view cell, const std::function<std::string()>& place) {
    const size_t at = cell.find_first_of(".,");
    if (at == std::string_view::npos) return absl::OkStatus();
    if (mark_ == 0) {
      mark_ = cell[at];
      first_ = place() + ": " + Quoted(cell);
    }
    if (cell[at] != mark_) {
      return Invalid("%s: %s has another decimal mark than %s; use one, and none for thousands",
                     place(), Quoted(cell), first_);
    }
    const size_t first_digit = cell.find_first_of("0123456789");
    const bool grouped = cell.size() == at + 4 && first_digit < at && at - first_digit <= 3 &&
                         cell[first_digit] != '0' &&
                         cell.find_first_of("eE") == std::string_view::npos;
    comma_is_certain_ = comma_is_certain_ || !grouped;
    return absl::OkStatus();
  }

  absl::Status Finish() const {
    if (mark_ != ',' || comma_is_certain_) return absl::OkStatus();
    return Invalid("%s may have a decimal comma or a thousands separator; save with decimal points",
                   first_);
  }

 private:
  char mark_ = 0;
  bool comma_is_certain_;
  std::string first_;
};

class TableReader {
 public:
  TableReader(std::string_view text, const ArrayChoice& choice)
      : choice_(choice), separator_(GuessSeparator(text)), records_(text, separator_) {}

  absl::StatusOr<Tensor> Read() && {
    RETURN_IF_ERROR(Measure());
    RETURN_IF_ERROR(FindFirstRow());
    ASSIGN_OR_RETURN(const std::vector<size_t> columns, ChooseColumns());
    DecimalMark mark(separator_);
    std::vector<float> values;
    for (bool more = true; more;) {
      if (FilledWidth(record_) > width_) {
        return Invalid("line %d, column %d: is past the table's %d columns", record_.line,
                       FilledWidth(record_), width_);
      }
      for (const size_t column : columns) {
        const auto place = [&] { return Place(column); };
        const std::string_view cell = column < record_.cells.size() ? record_.cells[column] : "";
        if (cell.empty()) return Invalid("%s: the cell is empty", place());
        const std::optional<double> value = CellNumber(cell);
        if (!value) return Invalid("%s: %s is not a plain number", place(), Quoted(cell));
        RETURN_IF_ERROR(mark.See(cell, place));
        values.push_back(static_cast<float>(*value));
      }
      ASSIGN_OR_RETURN(more, records_.Next(record_));
    }
    RETURN_IF_ERROR(mark.Finish());
    const int64_t rows = std::ssize(values) / std::ssize(columns);
    return Tensor::FromFloats({rows, std::ssize(columns)}, std::move(values));
  }

 private:
  // The width that most of the first rows of data have.
  absl::Status Measure() {
    constexpr int kSample = 200;
    CsvRecords sample = records_;
    std::map<size_t, int> votes;
    for (int seen = 0; seen < kSample;) {
      ASSIGN_OR_RETURN(const bool more, sample.Next(record_));
      if (!more) break;
      if (!std::ranges::any_of(record_.cells, IsData)) continue;
      ++seen;
      const size_t width = FilledWidth(record_);
      if (std::pair(++votes[width], width) > std::pair(votes[width_], width_)) width_ = width;
    }
    return width_ > 0 ? absl::OkStatus() : Invalid("the file is text, but has no row of numbers");
  }

  // A row with a mistake in it must not pass for a title.
  bool IsTitleOrHeader() const {
    const auto data = static_cast<size_t>(std::ranges::count_if(record_.cells, IsData));
    const bool narrow = 2 * FilledWidth(record_) <= width_ && !record_.cells[0].empty() &&
                        !IsData(record_.cells[0]);
    return data == 0 || (narrow && header_.empty()) ||
           (record_.cells[0].starts_with('#') && !IsData(record_.cells[0]));
  }

  // Such as 0,1,2: what pandas writes above columns that have no names.
  bool IsNumbering() const {
    size_t next = 0;
    for (const std::string_view cell : record_.cells) {
      if (cell == std::to_string(next)) {
        ++next;
      } else if (IsData(cell)) {
        return false;
      }
    }
    return next >= 3 || (next > 0 && record_.cells[0].empty());
  }

  bool NamesAColumn() const {
    return std::ranges::any_of(choice_.target_columns, [&](const std::string& name) {
      return !IsData(name) && std::ranges::count(record_.cells, name) > 0;
    });
  }

  absl::Status FindFirstRow() {
    while (true) {
      ASSIGN_OR_RETURN(const bool more, records_.Next(record_));
      if (!more) return Invalid("the table has no row of numbers below its header");
      if (header_.empty() && !choice_.header && !NamesAColumn() && IsNumbering()) {
        return Invalid(
            "line %d: may be a header or a row of data; set data.header to true or false",
            record_.line);
      }
      const bool wanted = header_.empty() && (NamesAColumn() || choice_.header.value_or(false));
      if (!wanted && !IsTitleOrHeader()) return absl::OkStatus();
      // numpy.savetxt puts "# " before its header.
      if (record_.cells[0] == "#" && separator_ == ' ') record_.cells.erase(record_.cells.begin());
      if (FilledWidth(record_) < width_) continue;
      if (!choice_.header.value_or(true)) return absl::OkStatus();
      if (record_.cells[0].starts_with("# ")) record_.cells[0].remove_prefix(2);
      header_.assign(record_.cells.begin(),
                     record_.cells.begin() + static_cast<int64_t>(FilledWidth(record_)));
    }
  }

  absl::StatusOr<std::vector<size_t>> ChooseColumns() {
    width_ = std::max(width_, header_.size());
    const auto is_among = [&](size_t column, const std::vector<std::string>& names) {
      return column < header_.size() && std::ranges::count(names, header_[column]) > 0;
    };
    std::vector<size_t> columns;
    if (choice_.targets && !choice_.target_columns.empty()) {
      for (const std::string& name : choice_.target_columns) {
        if (const auto found = std::ranges::count(header_, name); found != 1) {
          return Invalid("target_columns: %s",
                         header_.empty() ? "the table has no header"
                                         : absl::StrFormat("the header has %d columns named %s",
                                                           found, Quoted(name)));
        }
        columns.push_back(std::ranges::find(header_, name) - header_.begin());
      }
      return columns;
    }
    for (size_t column = 0; column < width_; ++column) {
      // pandas and R put the rows' numbers first, under no name.
      const bool is_index = column == 0 && !header_.empty() && header_[0].empty();
      if (is_index || is_among(column, choice_.target_columns) ||
          is_among(column, choice_.ignore_columns))
        continue;
      columns.push_back(column);
    }
    if (columns.empty())
      return Invalid("no column is left for the %s", choice_.targets ? "targets" : "inputs");
    return columns;
  }

  std::string Place(size_t column) const {
    return absl::StrFormat("line %d, column %d%s", record_.line, column + 1,
                           column < header_.size() ? " (" + Quoted(header_[column]) + ")" : "");
  }

  const ArrayChoice& choice_;
  const char separator_;
  CsvRecords records_;
  CsvRecord record_;
  size_t width_ = 0;
  std::vector<std::string_view> header_;
};

}  // namespace

bool MayBeTable(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return true;
  return !bytes.empty() &&
         std::ranges::none_of(bytes.substr(0, 1024), [](uint8_t byte) { return byte < '\t'; });
}

absl::StatusOr<Tensor> ParseTable(std::string_view bytes, const ArrayChoice& choice) {
  RETURN_IF_ERROR(CheckFitsInMemory(2 * static_cast<double>(bytes.size()), "reading the table"));
  std::string storage;
  return TableReader(TableText(bytes, storage), choice).Read();
}

}  // namespace samesum
