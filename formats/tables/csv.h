// Tables of numbers in CSV or TSV, as people and spreadsheets save them. Where a file could mean
// two things, it is refused.

#ifndef SAMESUM_FORMATS_TABLES_CSV_H_
#define SAMESUM_FORMATS_TABLES_CSV_H_

#include "formats/array_choice.h"
#include "formats/tensor.h"

namespace samesum {

// Whether `bytes` start like text, or `choice` says how they are text.
bool MayBeTable(std::string_view bytes, const ArrayChoice& choice);

// [rows, columns]. Each cell is read as binary64 and rounded to binary32. An error gives the line
// and the column, from 1.
absl::StatusOr<Tensor> ParseTable(std::string_view bytes, const ArrayChoice& choice);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_CSV_H_
