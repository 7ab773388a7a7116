// What the first lines of a table say about the rest: the separator, the width and the header.

#ifndef SAMESUM_FORMATS_TABLES_CSV_LAYOUT_H_
#define SAMESUM_FORMATS_TABLES_CSV_LAYOUT_H_

#include "formats/array_choice.h"
#include "formats/tables/csv_header.h"
#include "formats/tables/csv_records.h"

namespace samesum {

struct CsvLayout {
  // `text` must outlive the result.
  static absl::StatusOr<CsvLayout> Find(std::string_view text, const ArrayChoice& choice);

  size_t width = 0;
  CsvHeader header;  // A column of row names has an empty name.
  CsvRecord first_row;
  CsvRecords later_rows;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_CSV_LAYOUT_H_
