#include "base/text.h"

#include <absl/strings/escaping.h>

#include <bit>
#include <cstdint>

namespace samesum {
namespace {

// Copies the characters that `keep` accepts, and has `replace` spell each other byte.
std::string Filter(std::string_view text, bool (*keep)(char32_t), std::string (*replace)(char)) {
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
    if (valid) {
      result += text.substr(0, size);
    } else {
      result += replace(text[0]);
    }
    text.remove_prefix(valid ? size : 1);
  }
  return result;
}

bool IsAnyCharacter(char32_t /*code*/) { return true; }

bool IsNoControl(char32_t code) { return code >= 0x20 && (code < 0x7F || code >= 0xA0); }

// Not an unusual space, a mark of no width, or what delimits a quotation.
bool StandsForItself(char32_t code) {
  const bool unseen = code == 0xA0 || code == 0xAD || (code >= 0x2000 && code <= 0x200F) ||
                      (code >= 0x2028 && code <= 0x202F) || (code >= 0x205F && code <= 0x206F) ||
                      code == 0xFEFF;
  return IsNoControl(code) && !unseen && code != '"' && code != '\\';
}

std::string QuestionMark(char /*byte*/) { return "?"; }

std::string EscapeInC(char byte) { return absl::CHexEscape({&byte, 1}); }

}  // namespace

std::string ValidUtf8(std::string_view text) { return Filter(text, IsAnyCharacter, QuestionMark); }

std::string Printable(std::string_view text) { return Filter(text, IsNoControl, QuestionMark); }

std::string EscapeInvalidUtf8(std::string_view text) {
  return Filter(text, IsAnyCharacter, EscapeInC);
}

std::string EscapeForQuotes(std::string_view text) {
  return Filter(text, StandsForItself, EscapeInC);
}

std::string_view Utf8Prefix(std::string_view text, size_t bytes) {
  constexpr int kMostContinuations = 3;
  for (int back = 0; back < kMostContinuations; ++back) {
    if (bytes > 0 && bytes < text.size() && (text[bytes] & 0xC0) == 0x80) --bytes;
  }
  return text.substr(0, bytes);
}

}  // namespace samesum
