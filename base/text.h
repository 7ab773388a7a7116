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

}  // namespace samesum

#endif  // SAMESUM_BASE_TEXT_H_
