#ifndef SAMESUM_FORMATS_TABLES_DECODING_H_
#define SAMESUM_FORMATS_TABLES_DECODING_H_

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace samesum {

inline bool HasUtf16Mark(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

// `bytes` as UTF-8. `encoding` is a name that iconv knows. What is no character in it becomes
// U+FFFD, and the start of one at the very end is dropped.
absl::StatusOr<std::string> Decode(std::string_view bytes, const std::string& encoding);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_DECODING_H_
