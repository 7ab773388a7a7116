// IDX, the format of MNIST and its relatives.

#ifndef SAMESUM_FORMATS_ARRAYS_IDX_H_
#define SAMESUM_FORMATS_ARRAYS_IDX_H_

#include <string_view>

#include "formats/arrays/array_header.h"

namespace samesum {

bool IsIdx(std::string_view bytes);
absl::StatusOr<ArrayHeader> ParseIdxHeader(std::string_view bytes);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_IDX_H_
