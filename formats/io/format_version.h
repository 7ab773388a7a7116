#ifndef SAMESUM_FORMATS_IO_FORMAT_VERSION_H_
#define SAMESUM_FORMATS_IO_FORMAT_VERSION_H_

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace samesum {

// The layout of run folders.
inline constexpr int kFormatVersion = 1;

// Refuses a later version than the `known` one by name.
inline absl::Status CheckVersion(std::string_view field, int64_t version, int known) {
  if (version >= 0 && version <= known) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s: is %d, but this release knows only %d", field, version, known));
}

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_FORMAT_VERSION_H_
