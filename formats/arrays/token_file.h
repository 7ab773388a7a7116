#ifndef SAMESUM_FORMATS_ARRAYS_TOKEN_FILE_H_
#define SAMESUM_FORMATS_ARRAYS_TOKEN_FILE_H_

#include <cstdint>

#include "formats/file.h"
#include "formats/tensor.h"

namespace samesum {

// A stream of tokens below `vocabulary`: any array file, llm.c's .bin with its header, or nanoGPT's
// .bin, which is bare uint16. Only its `path` can tell of the last. The tensor shares `file`'s
// bytes.
absl::StatusOr<Tensor> ParseTokens(const Bytes& file, const Path& path, int64_t vocabulary);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_TOKEN_FILE_H_
