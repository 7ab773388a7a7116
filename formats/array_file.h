// One array from a file of any kind that samesum reads. The content decides the kind, not the name.

#ifndef SAMESUM_FORMATS_ARRAY_FILE_H_
#define SAMESUM_FORMATS_ARRAY_FILE_H_

#include "formats/file.h"
#include "formats/tensor.h"

namespace samesum {

// .npy or IDX, gzipped or not, or safetensors with one tensor. The result shares `file`'s bytes
// where their layout allows.
absl::StatusOr<Tensor> ParseArray(const Bytes& file);

// The same, and errors name the path.
absl::StatusOr<Tensor> ReadArray(const Path& path);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAY_FILE_H_
