#include "base/status.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/text.h"

namespace samesum {

absl::Status Within(std::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), std::string(context) + ": " + MessageOf(status)};
}

absl::Status SystemError(int error_number, std::string_view what) {
  const std::string message =
      std::string(what) + ": " + std::generic_category().message(error_number);
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
      return absl::NotFoundError(message);
    case EEXIST:
      return absl::AlreadyExistsError(message);
    case EACCES:
    case EPERM:
    case EROFS:
      return absl::PermissionDeniedError(message);
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
      return absl::InvalidArgumentError(message);
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case ENOMEM:
    case EMFILE:
      return absl::ResourceExhaustedError(message);
    default:
      return absl::InternalError(message);
  }
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  return "\"" + EscapeForQuotes(Utf8Prefix(text, kLongest)) +
         (text.size() > kLongest ? "...\"" : "\"");
}

void CheckFailed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "samesum: bug at %s:%d: %s does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace samesum
