// Failures return an absl::Status; a broken invariant stops the process.

#ifndef SAMESUM_BASE_STATUS_H_
#define SAMESUM_BASE_STATUS_H_

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_format.h>

#include <string>
#include <string_view>
#include <utility>

namespace samesum {

// The error for bad input. Commands turn it into exit status 2.
template <typename... Args>
absl::Status Invalid(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

// Returns `status` with "`context`: " before its message. OK stays OK.
absl::Status Within(std::string_view context, const absl::Status& status);

template <typename T>
absl::StatusOr<T> Within(std::string_view context, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(context, result.status());
}

// "`what`: the text for `error_number`", with the code that fits it.
absl::Status SystemError(int error_number, std::string_view what);

// For code that takes either kind of result.
inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline std::string MessageOf(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

// Users' text for a message: in double quotes, cut short, with what cannot be seen escaped.
std::string Quoted(std::string_view text);

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace samesum

#define SAMESUM_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::samesum::CheckFailed(#condition, __FILE__, __LINE__))

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define SAMESUM_JOIN_INNER(a, b) a##b
#define SAMESUM_JOIN(a, b) SAMESUM_JOIN_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...)                                                         \
  auto SAMESUM_JOIN(result_, __LINE__) = (__VA_ARGS__);                                       \
  if (!SAMESUM_JOIN(result_, __LINE__).ok()) return SAMESUM_JOIN(result_, __LINE__).status(); \
  target = *std::move(SAMESUM_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

#endif  // SAMESUM_BASE_STATUS_H_
