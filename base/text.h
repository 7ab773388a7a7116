// Users' text, made safe for the places where it ends up.

#ifndef SAMESUM_BASE_TEXT_H_
#define SAMESUM_BASE_TEXT_H_

#include <string>
#include <string_view>

namespace samesum {

// `text` with a question mark for each byte that is not valid UTF-8, which protobuf would refuse.
std::string ValidUtf8(std::string_view text);

// The same, and also for each control character, which a terminal would obey.
std::string Printable(std::string_view text);

// `text` with an escape such as \xf6 for each byte that is not valid UTF-8, so that texts in an
// unknown encoding can still be told apart.
std::string EscapeInvalidUtf8(std::string_view text);

// The same, and also for quotes, backslashes and characters that cannot be seen.
std::string EscapeForQuotes(std::string_view text);

// At most `bytes` of `text`, without cutting a character.
std::string_view Utf8Prefix(std::string_view text, size_t bytes);

}  // namespace samesum

#endif  // SAMESUM_BASE_TEXT_H_
