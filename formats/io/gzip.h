#ifndef SAMESUM_FORMATS_IO_GZIP_H_
#define SAMESUM_FORMATS_IO_GZIP_H_

#include <absl/functional/function_ref.h>

#include <string>
#include <string_view>

#include "base/status.h"
#include "formats/bytes.h"

namespace samesum {

// Deflate never shrinks data by more than this factor.
inline constexpr int64_t kBestCompression = 1032;

inline bool IsGzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

// The content of a gzip file, up to `limit` bytes. A shorter result has passed its checksum.
absl::StatusOr<std::string> Gunzip(std::string_view compressed, int64_t limit);

// Gives the start of what a packed file holds, up to a limit in bytes.
using ReadPacked = absl::FunctionRef<absl::StatusOr<std::string>(int64_t)>;

// All that `packed` bytes hold, if it fits in a quarter of the memory.
absl::StatusOr<Bytes> UnpackAll(int64_t packed, ReadPacked read);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_GZIP_H_
