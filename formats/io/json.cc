#include "formats/io/json.h"

#include <set>
#include <vector>

namespace samesum {

absl::StatusOr<Json> ParseJson(std::string_view text) {
  constexpr int kDeepest = 32;
  std::vector<std::set<std::string>> keys;  // Of each open object.
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) throw std::runtime_error("the JSON is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value).second) {
      throw std::runtime_error("the key " + Quoted(value.get<std::string>()) + " appears twice");
    }
    return true;
  };
  try {
    return Json::parse(text, check);
  } catch (const Json::exception& error) {
    // The message starts with the library's own error number, and may end in raw input.
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    return Invalid("%s", std::string(message.substr(0, message.find("; last read"))));
  } catch (const std::runtime_error& error) {
    return Invalid("%s", error.what());
  }
}

std::string JsonString(const std::string& text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace samesum
