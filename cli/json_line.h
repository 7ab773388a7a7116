#ifndef SAMESUM_CLI_JSON_LINE_H_
#define SAMESUM_CLI_JSON_LINE_H_

#include <nlohmann/json.hpp>

#include "cli/console.h"

namespace samesum {

using JsonObject = nlohmann::ordered_json;

// A command's result under --json.
inline void PrintJson(const JsonObject& result) {
  Print(result.dump(-1, ' ', /*ensure_ascii=*/true, JsonObject::error_handler_t::replace));
}

}  // namespace samesum

#endif  // SAMESUM_CLI_JSON_LINE_H_
