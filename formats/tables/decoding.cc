#include "formats/tables/decoding.h"

#include <absl/strings/match.h>
#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <memory>

#include "base/status.h"

namespace samesum {

absl::StatusOr<std::string> Decode(std::string_view bytes, const std::string& encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    return Invalid(R"(encoding: %s is unknown; try "windows-1252", or another of `iconv --list`)",
                   Quoted(encoding));
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  const size_t unit = absl::StartsWithIgnoreCase(encoding, "UTF-16") ? 2 : 1;
  std::string text;
  char* from = const_cast<char*>(bytes.data());
  for (size_t left = bytes.size(); left > 0;) {
    char piece[1 << 14];
    char* to = piece;
    size_t room = sizeof piece;
    const int error = iconv(converter.get(), &from, &left, &to, &room) == SIZE_MAX ? errno : 0;
    text.append(piece, to);
    if (error == EILSEQ) {
      text += "\uFFFD";
      from += std::min(unit, left);
      left -= std::min(unit, left);
    } else if (error != E2BIG) {
      break;
    }
  }
  return text;
}

}  // namespace samesum
