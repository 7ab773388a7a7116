#include "formats/arrays/npy.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <set>

#include "base/range.h"

namespace samesum {
namespace {

constexpr std::pair<std::string_view, v1::DType> kNpyTypes[] = {
    {"f2", v1::F16}, {"f4", v1::F32}, {"f8", v1::F64}, {"i1", v1::I8},
    {"i2", v1::I16}, {"i4", v1::I32}, {"i8", v1::I64}, {"u1", v1::U8},
    {"u2", v1::U16}, {"u4", v1::U32}, {"u8", v1::U64}, {"b1", v1::BOOL}};

// Reads the little of Python's syntax that a header uses.
class PythonLiteral {
 public:
  explicit PythonLiteral(std::string_view text) : rest_(text) {}

  bool Take(std::string_view token) {
    SkipSpace();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> TakeString() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const size_t end = rest_.find(quote);
      if (end == std::string_view::npos) break;
      const std::string_view text = rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      return text;
    }
    return std::nullopt;
  }

  std::optional<Shape> TakeTuple() {
    if (!Take("(")) return std::nullopt;
    Shape shape;
    while (!Take(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) return std::nullopt;
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2 wrote this.
      Take(",");
    }
    return shape;
  }

  absl::Status Malformed() const {
    return Invalid("the .npy header is malformed at %s", Quoted(rest_.substr(0, 30)));
  }

 private:
  void SkipSpace() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

absl::Status ParseDescr(PythonLiteral& text, ArrayHeader& header) {
  if (text.Take("[")) return Invalid("the array is structured; save a plain array of numbers");
  const std::optional<std::string_view> descr = text.TakeString();
  if (!descr) return text.Malformed();
  header.big_endian = descr->starts_with('>');
  const std::string_view code = descr->substr(descr->find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [name, dtype] : kNpyTypes) {
    if (code == name) {
      header.dtype = dtype;
      return absl::OkStatus();
    }
  }
  return Invalid("the array's type is %s%s; save it as floats, integers or bool", Quoted(*descr),
                 code.starts_with('O') ? " (pickled Python objects)" : "");
}

absl::Status ParseDictionary(PythonLiteral text, ArrayHeader& header) {
  if (!text.Take("{")) return text.Malformed();
  std::set<std::string_view> seen;
  while (!text.Take("}")) {
    const std::optional<std::string_view> key = text.TakeString();
    if (!key || !seen.insert(*key).second || !text.Take(":")) return text.Malformed();
    if (key == "descr") {
      RETURN_IF_ERROR(ParseDescr(text, header));
    } else if (key == "fortran_order") {
      header.fortran_order = text.Take("True");
      if (!header.fortran_order && !text.Take("False")) return text.Malformed();
    } else {
      std::optional<Shape> shape = key == "shape" ? text.TakeTuple() : std::nullopt;
      if (!shape) return text.Malformed();
      header.shape = *std::move(shape);
    }
    text.Take(",");
  }
  if (seen.size() != 3) return Invalid("the .npy header needs descr, fortran_order and shape");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ArrayHeader> ParseNpyHeader(std::string_view bytes) {
  if (bytes.size() < 12) return Invalid("the .npy header is cut short");
  const int version = static_cast<uint8_t>(bytes[6]);
  if (version < 1 || version > 3) return Invalid(".npy version %d is unknown", version);
  const int start = version == 1 ? 10 : 12;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], start - 8);
  ArrayHeader header{.size = int64_t{start} + length};
  if (header.size > kMaxArrayHeader) {
    return Invalid("the .npy header claims %d bytes; the limit is %d", header.size,
                   kMaxArrayHeader);
  }
  if (header.size > std::ssize(bytes)) return Invalid("the .npy header is cut short");
  RETURN_IF_ERROR(ParseDictionary(PythonLiteral(bytes.substr(start, length)), header));
  return header;
}

absl::StatusOr<std::string> NpyHeader(v1::DType dtype, const Shape& shape) {
  const auto* type = std::ranges::find(kNpyTypes, dtype, [](auto& t) { return t.second; });
  if (type == std::end(kNpyTypes)) {
    return Invalid(".npy cannot hold %s", v1::DType_Name(dtype));
  }
  std::string text = absl::StrFormat("{'descr': '%c%s', 'fortran_order': False, 'shape': (%s%s), }",
                                     ItemSize(dtype) == 1 ? '|' : '<', std::string(type->first),
                                     absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "");
  text.resize(RoundUp(10 + std::ssize(text) + 1, 64) - 10, ' ');
  text.back() = '\n';
  const std::string lead = std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(text.size()) +
                           static_cast<char>(text.size() >> 8);
  return lead + text;
}

absl::Status WriteNpy(const Path& path, const Tensor& tensor) {
  ASSIGN_OR_RETURN(std::string header,
                   Within(path.string(), NpyHeader(tensor.dtype, tensor.shape)));
  const Bytes pieces[] = {Bytes::Own(std::move(header)), tensor.bytes};
  return WriteFile(path, pieces);
}

}  // namespace samesum
