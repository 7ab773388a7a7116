// JSON, for the other files of this folder.

#ifndef SAMESUM_FORMATS_IO_JSON_H_
#define SAMESUM_FORMATS_IO_JSON_H_

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "base/status.h"

namespace samesum {

// Keeps the order of keys.
using Json = nlohmann::ordered_json;

// Also refuses a key that appears twice, and deep nesting. Errors give the line and the column.
absl::StatusOr<Json> ParseJson(std::string_view text);

// `text` as a JSON string, quotes included.
std::string JsonString(const std::string& text);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_JSON_H_
