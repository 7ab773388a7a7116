#include "formats/tables/csv_layout.h"

#include <algorithm>
#include <set>

#include "base/status.h"
#include "formats/tables/csv_cells.h"

namespace samesum {
namespace {

constexpr size_t kSampledRows = 200;

// The next records, up to one that is faulty.
std::vector<CsvRecord> SampleOf(CsvRecords records) {
  std::vector<CsvRecord> sample;
  for (CsvRecord record; sample.size() < kSampledRows && records.Next(record).value_or(false);)
    sample.push_back(record);
  return sample;
}

// Into cells with a number among them. Titles may hold anything, so the first half does not count.
bool SplitsMostRows(std::span<const CsvRecord> sample) {
  const auto half = sample.subspan(sample.size() / 2);
  const auto is_split = [](const CsvRecord& record) {
    return record.cells.size() > 1 && std::ranges::any_of(record.cells, [](auto cell) {
             return CellNumber(cell).has_value();
           });
  };
  return 2 * std::ranges::count_if(half, is_split) > std::ssize(half);
}

bool HasDecimalMark(std::string_view cell) { return cell.find_first_of(".,") != cell.npos; }

// Not a row of numbers with mistakes or units in them.
bool IsWords(const CsvRecord& record) {
  const auto is_word = [](std::string_view cell) {
    return !cell.empty() && cell.find_first_of("0123456789$#") != 0;
  };
  return std::ranges::none_of(record.cells, IsData) && std::ranges::any_of(record.cells, is_word);
}

// Those of a job's column names that no row of numbers would have.
class TellingNames {
 public:
  TellingNames(std::initializer_list<const std::vector<std::string>*> lists) {
    for (const std::vector<std::string>* const names : lists)
      std::ranges::remove_copy_if(*names, std::back_inserter(names_), IsData);
  }

  bool empty() const { return names_.empty(); }

  bool AreIn(const CsvRecord& record) const {
    std::vector<std::string_view> words;
    if (!empty()) std::ranges::remove_copy_if(record.cells, std::back_inserter(words), IsData);
    return !words.empty() && CsvHeader(words).HasAny(names_);
  }

 private:
  std::vector<std::string> names_;
};

// The first that splits most rows. But text, such as 3|5|7, may hold another one, so one that gives
// a full header with the job's names in it is better than one that finds those nowhere.
char GuessSeparator(std::string_view text, const TellingNames& names) {
  std::optional<char> first;
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    const std::vector<CsvRecord> sample = SampleOf({text, separator});
    if (!SplitsMostRows(sample)) continue;
    const auto is_header = [&](const CsvRecord& record) {
      const bool full = record.FilledWidth() >= sample.back().FilledWidth();
      return (!first || full) && names.AreIn(record);
    };
    if (names.empty() || std::ranges::any_of(sample, is_header)) return separator;
    if (!first) first = separator;
  }
  return first.value_or(',');
}

absl::StatusOr<char> StatedSeparator(const std::string& text) {
  if (text.size() == 1 && text.find_first_of("\"\r\n.+-0123456789") == std::string::npos)
    return text[0];
  return Invalid(
      R"(separator: must be one character that no number has, such as ";" or "\t", not %s)",
      Quoted(text));
}

class LayoutFinder {
 public:
  LayoutFinder(CsvRecords records, const ArrayChoice& choice, const TellingNames& all_names)
      : choice_(choice), all_names_(all_names), records_(records) {}

  absl::StatusOr<CsvLayout> Find() && {
    RETURN_IF_ERROR(Measure());
    RETURN_IF_ERROR(FindFirstRow());
    return CsvLayout{std::max(width_, header_.size()), CsvHeader(header_), record_, records_};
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
      has_fractions_ = has_fractions_ || std::ranges::any_of(record_.cells, HasDecimalMark);
      const size_t width = record_.FilledWidth();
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

  // R's write.table puts no cell above the rows' names, so its header could be a title. It is none
  // if the rows are too wide for the model, and the job's names or its width say so.
  bool IsHeaderAboveRowNames() const {
    const size_t filled = record_.FilledWidth();
    if (filled + 1 != width_ || choice_.header == false || !IsWords(record_)) return false;
    // One column with decimal commas looks the same.
    if (filled == 1 && records_.separator() == ',') return false;
    const bool by_name = choice_.targets && !choice_.target_columns.empty();
    if (!by_name && choice_.row_size == width_) return false;
    const bool fits = choice_.row_size == filled || (choice_.targets && filled == 1);
    if (!fits && !all_names_.AreIn(record_)) return false;

    const std::vector<CsvRecord> rows = SampleOf(records_);
    if (rows.empty() || rows[0].FilledWidth() != width_ || IsWords(rows[0]) ||
        all_names_.AreIn(rows[0]) || CsvHeader(rows[0].cells).HasAny(choice_.target_columns)) {
      return false;
    }
    std::set<std::string_view> row_names;
    return std::ranges::all_of(rows, [&](const CsvRecord& row) {
      const std::string_view name = row.cells[0];
      const bool is_fraction = HasDecimalMark(name) && CellNumber(name);
      return !name.empty() && !is_fraction && row_names.insert(name).second;
    });
  }

  // Whatever follows the header is data, so that no faulty row is passed over.
  absl::Status FindFirstRow() {
    int64_t doubtful_line = 0;
    for (bool named = false;;) {
      ASSIGN_OR_RETURN(const bool more, records_.Next(record_));
      if (!more) return Invalid("the table has no row of numbers below its header");
      const bool names = !named && target_names_.AreIn(record_);
      if (!header_.empty() && !names) return absl::OkStatus();
      if (!choice_.header && !names && IsNumbering()) {
        return Invalid(
            "line %d: may be a header or a row of data; set data.header to true or false",
            record_.line);
      }
      // numpy.savetxt puts "# " before its header.
      const bool comment = record_.cells[0] == "#" || record_.cells[0].starts_with("# ");
      if (record_.cells[0].starts_with("# ")) record_.cells[0].remove_prefix(2);
      if (record_.cells[0] == "#" && records_.separator() == ' ')
        record_.cells.erase(record_.cells.begin());

      const size_t filled = record_.FilledWidth();
      if (header_.empty() && !comment && IsHeaderAboveRowNames()) {
        header_ = {""};
        header_.insert(header_.end(), record_.cells.begin(), record_.cells.end());
        header_.resize(width_);
        named = true;
        continue;
      }
      if (filled < width_ && (comment || IsWords(record_))) continue;
      if (filled > 0 && filled < width_ && !IsData(record_.cells[0])) {
        doubtful_line = record_.line;
      } else if (filled > 0 && filled >= width_ &&
                 choice_.header.value_or(names || comment || IsWords(record_))) {
        header_.assign(record_.cells.begin(), record_.cells.begin() + static_cast<int64_t>(filled));
        named = names;
      } else {
        return doubtful_line == 0
                   ? absl::OkStatus()
                   : Invalid("line %d: may be a title or a faulty row", doubtful_line);
      }
    }
  }

  const ArrayChoice& choice_;
  const TellingNames& all_names_;
  const TellingNames target_names_{&choice_.target_columns};
  CsvRecords records_;
  CsvRecord record_;
  size_t width_ = 0;
  bool has_fractions_ = false;
  std::vector<std::string_view> header_;
};

}  // namespace

absl::StatusOr<CsvLayout> CsvLayout::Find(std::string_view text, const ArrayChoice& choice) {
  const TellingNames names{&choice.target_columns, &choice.input_columns, &choice.ignore_columns};
  ASSIGN_OR_RETURN(const char separator, choice.separator.empty()
                                             ? GuessSeparator(text, names)
                                             : StatedSeparator(choice.separator));
  return LayoutFinder({text, separator}, choice, names).Find();
}

}  // namespace samesum
