#include "formats/arrays/token_file.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "base/status.h"
#include "formats/arrays/array_file.h"

namespace samesum {
namespace {

// llm.c's header is 256 int32: the magic number, a version, and the number of tokens.
constexpr int64_t kHeaderBytes = 1024;
constexpr int32_t kMagicOfUint16 = 20240520;
constexpr int32_t kMagicOfUint32 = 20240801;

absl::StatusOr<Tensor> ParseBare(const Bytes& file, int64_t vocabulary) {
  if (vocabulary > 1 << 16) {
    return Invalid(
        "a .bin without a header has uint16, which cannot hold a vocabulary of %d; save the tokens "
        "with numpy.save",
        vocabulary);
  }
  if (file.size() % 2 != 0)
    return Invalid("a .bin without a header has uint16, but this has %d bytes", file.size());
  Tensor tokens{v1::U16, {file.size() / 2}, file};
  // Wider integers would read as tokens with zeros between.
  std::vector<float> first(std::min<int64_t>(tokens.size(), 512));
  tokens.ReadFloats(0, first);
  bool zeros_between = first.size() >= 8 && std::ranges::count(first, 0.0F) < std::ssize(first);
  for (size_t i = 1; i < first.size(); i += 2) zeros_between = zeros_between && first[i] == 0;
  if (!zeros_between) return tokens;
  return Invalid(
      "a .bin without a header has uint16, but every second one here is 0, as in wider integers; "
      "save the tokens with numpy.save");
}

}  // namespace

absl::StatusOr<Tensor> ParseTokens(const Bytes& file, const Path& path, int64_t vocabulary) {
  int32_t header[3] = {};
  if (file.size() >= kHeaderBytes) std::memcpy(header, file.data(), sizeof header);
  if (header[0] == kMagicOfUint16 || header[0] == kMagicOfUint32) {
    const v1::DType dtype = header[0] == kMagicOfUint16 ? v1::U16 : v1::U32;
    const int64_t size = file.size() - kHeaderBytes;
    if (size != int64_t{header[2]} * ItemSize(dtype)) {
      return Invalid("its header promises %d tokens of %d bytes, but %d bytes follow", header[2],
                     ItemSize(dtype), size);
    }
    return Tensor{dtype, {header[2]}, file.Slice(kHeaderBytes, size)};
  }
  if (absl::EqualsIgnoreCase(path.extension().string(), ".bin") &&
      !file.view().starts_with("\x93NUMPY"))
    return ParseBare(file, vocabulary);
  return ParseArray(file, {});
}

}  // namespace samesum
