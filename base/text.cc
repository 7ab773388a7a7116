#include "base/text.h"

#include <bit>
#include <cstdint>

namespace samesum {
namespace {

// Copies the characters that `keep` accepts.
std::string Filter(std::string_view text, bool (*keep)(char32_t)) {
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const size_t ones = std::countl_one(lead);
    const size_t size = ones == 0 ? 1 : ones;
    bool valid = ones != 1 && size <= 4 && size <= text.size();
    char32_t code = lead & (0x7FU >> ones);
    for (size_t i = 1; valid && i < size; ++i) {
      valid = (text[i] & 0xC0) == 0x80;
      code = code << 6 | (text[i] & 0x3F);
    }
    valid =
        valid && code >= kSmallest[size] && code <= 0x10FFFF && code >> 11 != 0x1B && keep(code);
    result += valid ? text.substr(0, size) : "?";
    text.remove_prefix(valid ? size : 1);
  }
  return result;
}

}  // namespace

std::string ValidUtf8(std::string_view text) {
  return Filter(text, [](char32_t) { return true; });
}

std::string Printable(std::string_view text) {
  return Filter(text, [](char32_t code) { return code >= 0x20 && (code < 0x7F || code >= 0xA0); });
}

}  // namespace samesum
