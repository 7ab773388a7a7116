// One array from a file of any kind that samesum reads. The content decides the kind, not the name.

#ifndef SAMESUM_FORMATS_ARRAYS_ARRAY_FILE_H_
#define SAMESUM_FORMATS_ARRAYS_ARRAY_FILE_H_

#include "formats/array_choice.h"
#include "formats/file.h"
#include "formats/io/user_file.h"
#include "formats/tensor.h"

namespace samesum {

// .npy, safetensors, IDX, CIFAR-10 or a table, gzipped or not, or .npz. The result shares `file`'s
// bytes where their layout allows.
absl::StatusOr<Tensor> ParseArray(const Bytes& file, const ArrayChoice& choice = {});

// An array, and the file to ask whether it is still intact.
struct ArrayFile {
  UserFile file;
  Tensor array;
};

// Errors name the path.
absl::StatusOr<ArrayFile> OpenArray(const Path& path, const ArrayChoice& choice = {});

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_ARRAY_FILE_H_
