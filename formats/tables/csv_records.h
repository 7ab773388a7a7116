// The text of a table, cut into records and cells.

#ifndef SAMESUM_FORMATS_TABLES_CSV_RECORDS_H_
#define SAMESUM_FORMATS_TABLES_CSV_RECORDS_H_

#include <absl/status/statusor.h>

#include <string>
#include <vector>

namespace samesum {

struct CsvRecord {
  // Up to the last cell that is not empty.
  size_t FilledWidth() const;

  int64_t line = 0;  // Where it starts, from 1.
  // Without their quotes, or the blanks around them. A doubled quote stays doubled.
  std::vector<std::string_view> cells;
};

class CsvRecords {
 public:
  // A space as the separator stands for any run of blanks.
  CsvRecords(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  char separator() const { return separator_; }

  // Skips records with nothing in them. Returns false at the end.
  absl::StatusOr<bool> Next(CsvRecord& record);

 private:
  absl::StatusOr<std::string_view> TakeCell();

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_CSV_RECORDS_H_
