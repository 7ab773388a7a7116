#include "formats/arrays/safetensors.h"

#include <algorithm>
#include <cstring>

#include "base/range.h"
#include "formats/arrays/foreign.h"
#include "formats/io/gzip.h"
#include "formats/io/json.h"

namespace samesum {
namespace {

constexpr int64_t kLengthBytes = 8;
constexpr const char* kMetadataKey = "__metadata__";

absl::StatusOr<Shape> SizesIn(const Json& entry, const char* key) {
  const auto is_size = [](const Json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX;
  };
  if (!entry.contains(key) || !entry[key].is_array() || !std::ranges::all_of(entry[key], is_size)) {
    return Invalid("%s must be a list of sizes", key);
  }
  return entry[key].get<Shape>();
}

// The part of `data` that an entry has, whatever its type.
absl::StatusOr<Bytes> BytesOfEntry(const Json& entry, const Bytes& data) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) return Invalid("dtype is missing");
  ASSIGN_OR_RETURN(const Shape offsets, SizesIn(entry, "data_offsets"));
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    return Invalid("data_offsets must be a start and an end");
  if (offsets[1] > data.size()) {
    return Invalid("it ends at byte %d of the data, but the file is cut short at %d", offsets[1],
                   data.size());
  }
  return data.Slice(offsets[0], offsets[1] - offsets[0]);
}

absl::StatusOr<Tensor> TensorOfEntry(const Json& entry, const Bytes& bytes) {
  Tensor tensor{.bytes = bytes};
  if (const std::string dtype = entry["dtype"]; !v1::DType_Parse(dtype, &tensor.dtype)) {
    return Invalid("dtype %s is not supported; convert it to F32, F16 or BF16", Quoted(dtype));
  }
  ASSIGN_OR_RETURN(tensor.shape, SizesIn(entry, "shape"));
  ASSIGN_OR_RETURN(const int64_t size, ByteSize(tensor.dtype, tensor.shape));
  if (bytes.size() != size) {
    return Invalid("data_offsets must span the %d bytes of its shape, %s", size,
                   ShapeText(tensor.shape));
  }
  return tensor;
}

// Each span is a start and a size.
absl::Status CheckCoverage(std::vector<std::pair<int64_t, int64_t>> spans, const Bytes& data) {
  spans.emplace_back(data.size(), 0);
  std::ranges::sort(spans);
  int64_t covered = 0;
  for (const auto& [start, size] : spans) {
    if (start != covered) {
      return Invalid("the tensors %s at byte %d of the data",
                     start < covered ? "overlap" : "leave a gap", std::min(start, covered));
    }
    covered += size;
  }
  return absl::OkStatus();
}

struct Entries {
  TensorsOrErrors tensors;
  std::map<std::string, std::string> metadata;
};

absl::StatusOr<Entries> ParseEntries(const Bytes& file) {
  if (file.size() <= kLengthBytes || file.view()[kLengthBytes] != '{') {
    RETURN_IF_ERROR(RefuseForeignFile(file.view()));
    return Invalid("the file is not safetensors; it starts with %s",
                   Quoted(file.view().substr(0, 16)));
  }
  // Far below the format's own limit, but room for tens of thousands of tensors.
  constexpr uint64_t kLongestHeader = 4 << 20;
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (const uint64_t most = std::min<uint64_t>(file.size() - kLengthBytes, kLongestHeader);
      length > most) {
    return Invalid("the header claims %d bytes, but can have at most %d", length, most);
  }
  ASSIGN_OR_RETURN(const Json header,
                   Within("header", ParseJson(file.view().substr(kLengthBytes, length))));
  const Bytes data = file.Slice(kLengthBytes + static_cast<int64_t>(length), file.size());

  Entries content;
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadataKey) {
      const std::string label = "tensor " + Quoted(name);
      ASSIGN_OR_RETURN(const Bytes bytes, Within(label, BytesOfEntry(entry, data)));
      spans.emplace_back(bytes.data() - data.data(), bytes.size());
      content.tensors.emplace(name, Within(label, TensorOfEntry(entry, bytes)));
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (!value.is_string()) return Invalid("%s must hold only strings", kMetadataKey);
      content.metadata[key] = value;
    }
  }
  RETURN_IF_ERROR(CheckCoverage(std::move(spans), data));
  return content;
}

void InOrderOfFile(const Tensors& tensors,
                   absl::FunctionRef<void(const std::string&, const Tensor&)> use) {
  for (const int item_size : {8, 4, 2, 1}) {  // Widest first, so that every tensor is aligned.
    for (const auto& [name, tensor] : tensors) {
      if (ItemSize(tensor.dtype) == item_size) use(name, tensor);
    }
  }
}

}  // namespace

absl::StatusOr<Safetensors> ParseSafetensors(const Bytes& file) {
  const bool packed = IsGzip(file.view()) && !IsSafetensors(file.view());
  const auto gunzip = [&](int64_t limit) { return Gunzip(file.view(), limit); };
  ASSIGN_OR_RETURN(const Bytes plain, packed ? UnpackAll(file.size(), gunzip) : file);
  ASSIGN_OR_RETURN(Entries entries, ParseEntries(plain));
  Safetensors content{.metadata = std::move(entries.metadata)};
  for (auto& [name, tensor] : entries.tensors) {
    ASSIGN_OR_RETURN(content.tensors[name], std::move(tensor));
  }
  return content;
}

absl::StatusOr<TensorsOrErrors> ParseEachTensor(const Bytes& file) {
  ASSIGN_OR_RETURN(Entries entries, ParseEntries(file));
  return std::move(entries.tensors);
}

absl::StatusOr<Safetensors> ReadSafetensors(const Path& path) {
  ASSIGN_OR_RETURN(const Bytes file, MapFile(path));
  return Within(path.string(), ParseSafetensors(file));
}

Bytes SafetensorsHeader(const Safetensors& content) {
  Json header = Json::object();
  if (!content.metadata.empty()) header[kMetadataKey] = content.metadata;
  int64_t offset = 0;
  InOrderOfFile(content.tensors, [&](const std::string& name, const Tensor& tensor) {
    const int64_t end = offset + tensor.size() * ItemSize(tensor.dtype);
    header[name] = {{"dtype", v1::DType_Name(tensor.dtype)},
                    {"shape", tensor.shape},
                    {"data_offsets", {std::exchange(offset, end), end}}};
  });
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  const int64_t length = RoundUp(std::ssize(text), 8);
  text.resize(length, ' ');
  return Bytes::Own(std::string(reinterpret_cast<const char*>(&length), kLengthBytes) + text);
}

std::vector<Bytes> SerializeSafetensors(const Safetensors& content) {
  std::vector<Bytes> pieces = {SafetensorsHeader(content)};
  InOrderOfFile(content.tensors, [&](const std::string& /*name*/, const Tensor& tensor) {
    pieces.push_back(tensor.bytes);
  });
  return pieces;
}

}  // namespace samesum
