// What a cell of a table holds.

#ifndef SAMESUM_FORMATS_TABLES_CSV_CELLS_H_
#define SAMESUM_FORMATS_TABLES_CSV_CELLS_H_

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace samesum {

// In any letter case.
bool IsWord(std::string_view cell, std::initializer_list<std::string_view> words);

// With a decimal point or a decimal comma.
std::optional<double> CellNumber(std::string_view cell);

// A cell that no header would have.
bool IsData(std::string_view cell);

// A table has one decimal mark. The one that is unusual beside its separator might group thousands.
class DecimalMark {
 public:
  explicit DecimalMark(char separator) : unusual_(separator == ';' ? '.' : ',') {}

  absl::Status See(std::string_view cell, absl::FunctionRef<std::string()> place);
  absl::Status Finish() const;

 private:
  char mark_ = 0;
  char unusual_;
  bool always_grouped_ = true;
  std::string first_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_CSV_CELLS_H_
