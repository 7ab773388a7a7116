// Kinds of file that people have their data or weights in, but that samesum does not read.

#ifndef SAMESUM_FORMATS_ARRAYS_FOREIGN_H_
#define SAMESUM_FORMATS_ARRAYS_FOREIGN_H_

#include <absl/status/status.h>

#include <string_view>

namespace samesum {

// Says what such a file is, and how to convert it. OK for any other.
absl::Status RefuseForeignFile(std::string_view bytes);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_FOREIGN_H_
