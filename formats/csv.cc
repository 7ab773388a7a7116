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

constexpr size_t kSampledRows = 200;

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

// The first that splits most rows into cells with a number among them. Titles may hold anything, so
// the first half of the sample does not count.
char GuessSeparator(std::string_view text) {
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    CsvRecords records(text, separator);
    std::vector<bool> split;
    for (CsvRecord record; split.size() < kSampledRows && records.Next(record).value_or(false);) {
      split.push_back(record.cells.size() > 1 && std::ranges::any_of(record.cells, [](auto cell) {
                        return CellNumber(cell).has_value();
                      }));
    }
    const auto half = split.begin() + std::ssize(split) / 2;
    if (2 * std::count(half, split.end(), true) > split.end() - half) return separator;
  }
  return ',';
}

// A table has one decimal mark. The one that is unusual beside its separator might group thousands.
class DecimalMark {
 public:
  explicit DecimalMark(char separator) : unusual_(separator == ';' ? '.' : ',') {}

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
    always_grouped_ = always_grouped_ && grouped;
    return absl::OkStatus();
  }

  absl::Status Finish() const {
    if (mark_ != unusual_ || !always_grouped_) return absl::OkStatus();
    return Invalid(
        "%s may have a decimal mark or a thousands separator; save as commas and decimal points",
        first_);
  }

 private:
  char mark_ = 0;
  char unusual_;
  bool always_grouped_ = true;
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
    for (const size_t column : columns) {
      if (choice_.taken != nullptr && column < header_.size())
        choice_.taken->emplace_back(header_[column]);
    }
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
        if (!value) {
          const char* const advice = !absl::ascii_isalpha(cell[0]) || IsData(cell) ? ""
                                     : choice_.targets
                                         ? "; classes must be numbers, from 0"
                                         : "; data.ignore_columns leaves a column out";
          return Invalid("%s: %s is not a plain number%s", place(), Quoted(cell), advice);
        }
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
    CsvRecords sample = records_;
    std::map<size_t, int> votes;
    for (size_t seen = 0; seen < kSampledRows;) {
      ASSIGN_OR_RETURN(const bool more, sample.Next(record_));
      if (!more) break;
      if (!std::ranges::any_of(record_.cells, IsData)) continue;
      ++seen;
      has_fractions_ = has_fractions_ || std::ranges::any_of(record_.cells, [](auto cell) {
                         return cell.find_first_of(".,") != cell.npos;
                       });
      const size_t width = FilledWidth(record_);
      if (std::pair(++votes[width], width) > std::pair(votes[width_], width_)) width_ = width;
    }
    return width_ > 0 ? absl::OkStatus() : Invalid("the file is text, but has no row of numbers");
  }

  // Such as 0,1,2: what pandas writes above columns that have no names. A shorter one is common in
  // data, unless the rest has fractions.
  bool IsNumbering() const {
    size_t next = 0;
    for (const std::string_view cell : record_.cells) {
      if (cell == std::to_string(next)) {
        ++next;
      } else if (IsData(cell)) {
        return false;
      }
    }
    return next >= 3 ||
           (next > 0 && (record_.cells[0].empty() || (next == width_ && has_fractions_)));
  }

  bool NamesAColumn() const {
    return std::ranges::any_of(choice_.target_columns, [&](const std::string& name) {
      return !IsData(name) &&
             std::ranges::any_of(record_.cells, [&](auto cell) { return IsWord(cell, {name}); });
    });
  }

  // Not a row of numbers with mistakes or units in them.
  bool IsWords() const {
    const auto is_word = [](std::string_view cell) {
      return !cell.empty() && cell.find_first_of("0123456789$#") != 0;
    };
    return std::ranges::none_of(record_.cells, IsData) &&
           std::ranges::any_of(record_.cells, is_word);
  }

  // Whatever follows the header is data, so that no faulty row is passed over.
  absl::Status FindFirstRow() {
    int64_t doubtful_line = 0;
    for (bool named = false;;) {
      ASSIGN_OR_RETURN(const bool more, records_.Next(record_));
      if (!more) return Invalid("the table has no row of numbers below its header");
      const bool names = !named && NamesAColumn();
      if (!header_.empty() && !names) return absl::OkStatus();
      if (!choice_.header && !names && IsNumbering()) {
        return Invalid(
            "line %d: may be a header or a row of data; set data.header to true or false",
            record_.line);
      }
      // numpy.savetxt puts "# " before its header.
      const bool comment = record_.cells[0] == "#" || record_.cells[0].starts_with("# ");
      if (record_.cells[0].starts_with("# ")) record_.cells[0].remove_prefix(2);
      if (record_.cells[0] == "#" && separator_ == ' ') record_.cells.erase(record_.cells.begin());

      const size_t filled = FilledWidth(record_);
      if (filled < width_ && (comment || IsWords())) continue;
      if (filled > 0 && filled < width_ && !IsData(record_.cells[0])) {
        doubtful_line = record_.line;
      } else if (filled > 0 && filled >= width_ &&
                 choice_.header.value_or(names || comment || IsWords())) {
        header_.assign(record_.cells.begin(), record_.cells.begin() + static_cast<int64_t>(filled));
        named = names;
      } else {
        return doubtful_line == 0
                   ? absl::OkStatus()
                   : Invalid("line %d: may be a title or a faulty row", doubtful_line);
      }
    }
  }

  absl::StatusOr<std::vector<size_t>> ChooseColumns() {
    width_ = std::max(width_, header_.size());
    const auto is_among = [&](size_t column, const std::vector<std::string>& names) {
      return column < header_.size() &&
             std::ranges::any_of(names, [&](auto& name) { return IsNamed(header_[column], name); });
    };
    for (const std::string& name : choice_.ignore_columns) {
      if (choice_.has_ignored &&
          std::ranges::none_of(header_, [&](auto cell) { return IsNamed(cell, name); })) {
        return Invalid("ignore_columns: the table has no column named %s", Quoted(name));
      }
    }
    std::vector<size_t> columns;
    const std::vector<std::string>& named =
        choice_.targets ? choice_.target_columns : choice_.input_columns;
    if (choice_.targets && !named.empty() && header_.empty())
      return Invalid("target_columns: the table has no header");
    for (size_t i = 0; i < named.size() && !header_.empty(); ++i) {
      const auto matches = [&](std::string_view cell) { return IsNamed(cell, named[i]); };
      if (const auto found = std::ranges::count_if(header_, matches); found != 1) {
        return Invalid("%s_columns: the header has %d columns named %s",
                       choice_.targets ? "target" : "input", found, Quoted(named[i]));
      }
      columns.push_back(std::ranges::find_if(header_, matches) - header_.begin());
    }
    if (!columns.empty()) return columns;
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

  // Letter case counts only if some column has the name just as it is written.
  bool IsNamed(std::string_view cell, const std::string& name) const {
    return cell == name || (IsWord(cell, {name}) && std::ranges::count(header_, name) == 0);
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
  bool has_fractions_ = false;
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
