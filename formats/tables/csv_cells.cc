#include "formats/tables/csv_cells.h"

#include <absl/strings/charconv.h>
#include <absl/strings/match.h>

#include <algorithm>

#include "base/status.h"

namespace samesum {

bool IsWord(std::string_view cell, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return absl::EqualsIgnoreCase({cell.data(), cell.size()}, {word.data(), word.size()});
  });
}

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

bool IsData(std::string_view cell) {
  const bool starts_as_number =
      !cell.empty() && cell.find_first_not_of("0123456789+-.,% ") == std::string_view::npos;
  return starts_as_number || CellNumber(cell) ||
         IsWord(cell, {"NA", "N/A", "#N/A", "null", "none", "?"});
}

absl::Status DecimalMark::See(std::string_view cell, absl::FunctionRef<std::string()> place) {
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

absl::Status DecimalMark::Finish() const {
  if (mark_ != unusual_ || !always_grouped_) return absl::OkStatus();
  return Invalid(
      "%s may have a decimal mark or a thousands separator; save as commas and decimal points",
      first_);
}

}  // namespace samesum
