// NumPy's .npy format, versions 1 to 3.

#ifndef SAMESUM_FORMATS_ARRAYS_NPY_H_
#define SAMESUM_FORMATS_ARRAYS_NPY_H_

#include <string_view>

#include "formats/arrays/array_header.h"
#include "formats/file.h"

namespace samesum {

inline bool IsNpy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }

absl::StatusOr<ArrayHeader> ParseNpyHeader(std::string_view bytes);

// All that comes before the data.
absl::StatusOr<std::string> NpyHeader(v1::DType dtype, const Shape& shape);

absl::Status WriteNpy(const Path& path, const Tensor& tensor);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_NPY_H_
