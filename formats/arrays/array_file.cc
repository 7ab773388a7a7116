#include "formats/arrays/array_file.h"

#include <algorithm>
#include <cstring>

#include "base/machine.h"
#include "formats/arrays/cifar.h"
#include "formats/arrays/foreign.h"
#include "formats/arrays/idx.h"
#include "formats/arrays/npy.h"
#include "formats/arrays/npz.h"
#include "formats/arrays/safetensors.h"
#include "formats/io/gzip.h"
#include "formats/tables/csv.h"

namespace samesum {
namespace {

bool HasHeader(std::string_view bytes) { return IsNpy(bytes) || IsIdx(bytes); }

absl::StatusOr<ArrayHeader> ParseHeader(std::string_view bytes) {
  if (IsNpy(bytes)) return ParseNpyHeader(bytes);
  if (IsIdx(bytes)) return ParseIdxHeader(bytes);
  if (bytes.empty()) return Invalid("the file is empty");
  return Invalid(
      "the file is not .npy, .npz, IDX, CIFAR-10, safetensors or a table; it starts with %s. A "
      "table "
      "has no NUL, unless it is in UTF-16 and has a byte-order mark or data.encoding says so",
      Quoted(bytes.substr(0, 16)));
}

absl::Status WrongSize(const ArrayHeader& header, int64_t wanted, const std::string& present) {
  return Invalid("the header promises %s %s, which is %d bytes, but %s",
                 v1::DType_Name(header.dtype), ShapeText(header.shape), wanted, present);
}

// Unpacks no more than the header promises, and nothing if that cannot be true.
absl::StatusOr<Bytes> Unpack(int64_t packed, ReadPacked read, const ArrayChoice& choice) {
  ASSIGN_OR_RETURN(const std::string start, read(kMaxArrayHeader));
  if (!HasHeader(start) && (IsSafetensors(start) || MayBeCifar(start) || MayBeTable(start, choice)))
    return UnpackAll(packed, read);
  ASSIGN_OR_RETURN(const ArrayHeader header, ParseHeader(start));
  ASSIGN_OR_RETURN(const int64_t size, ByteSize(header.dtype, header.shape));
  if (size / kBestCompression > packed)
    return WrongSize(header, size, "the packed file is too small to hold that");
  RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(size), "unpacking the file"));
  ASSIGN_OR_RETURN(std::string content, read(header.size + size + 1));
  if (std::ssize(content) > header.size + size) return WrongSize(header, size, "more follow it");
  return Bytes::Own(std::move(content));
}

// A copy that is little-endian and in C order.
Bytes Rearrange(const ArrayHeader& header, const Bytes& data) {
  const int item = ItemSize(header.dtype);
  const int rank = static_cast<int>(header.shape.size());
  Shape strides(rank);
  for (int64_t i = 0, stride = item; i < rank; ++i) {
    const int64_t axis = header.fortran_order ? i : rank - 1 - i;
    strides[axis] = stride;
    stride *= header.shape[axis];
  }
  std::string out(data.size(), '\0');
  Shape index(rank);
  int64_t from = 0;
  for (char* to = out.data(); to != out.data() + out.size(); to += item) {
    std::memcpy(to, data.data() + from, item);
    if (header.big_endian) std::reverse(to, to + item);
    for (int axis = rank - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < header.shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return Bytes::Own(std::move(out));
}

absl::StatusOr<Tensor> ParseWithHeader(const Bytes& content) {
  ASSIGN_OR_RETURN(const ArrayHeader header, ParseHeader(content.view()));
  ASSIGN_OR_RETURN(const int64_t size, ByteSize(header.dtype, header.shape));
  if (const int64_t present = content.size() - header.size; present != size) {
    return WrongSize(header, size, absl::StrFormat("%d follow it", present));
  }
  Tensor tensor{header.dtype, header.shape, content.Slice(header.size, size)};
  if ((header.big_endian && ItemSize(header.dtype) > 1) ||
      (header.fortran_order && header.shape.size() > 1)) {
    RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(size), "reordering the array"));
    tensor.bytes = Rearrange(header, tensor.bytes);
  }
  return tensor;
}

// Which of `names` the choice means.
absl::StatusOr<size_t> Choose(const std::vector<std::string>& names, const ArrayChoice& choice) {
  if (names.empty()) return Invalid("the file holds 0 tensors");
  if (choice.key.empty() && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, choice.key);
  if (!choice.key.empty() && found != names.end()) return found - names.begin();
  std::string list;
  for (size_t i = 0; i < std::min<size_t>(names.size(), 12); ++i)
    list += (i == 0 ? ": " : ", ") + Quoted(names[i]);
  if (!choice.key.empty())
    return Invalid("there is no array %s among the %d%s", Quoted(choice.key), names.size(), list);
  return Invalid("choose by its key one of the file's %d arrays%s", names.size(), list);
}

absl::StatusOr<Tensor> FromSafetensors(const Bytes& file, const ArrayChoice& choice) {
  ASSIGN_OR_RETURN(const TensorsOrErrors tensors, ParseEachTensor(file));
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  ASSIGN_OR_RETURN(const size_t chosen, Choose(names, choice));
  return tensors.at(names[chosen]);
}

absl::StatusOr<Tensor> FromNpz(const Bytes& file, const ArrayChoice& choice) {
  ASSIGN_OR_RETURN(const Npz archive, Npz::Open(file.view()));
  ASSIGN_OR_RETURN(const size_t chosen, Choose(archive.names(), choice));
  const auto content =
      Unpack(file.size(), [&](int64_t limit) { return archive.Read(chosen, limit); }, {});
  return Within("array " + Quoted(archive.names()[chosen]),
                content.ok() ? ParseWithHeader(*content) : content.status());
}

absl::StatusOr<Tensor> ParseOwnFormat(const Bytes& file, const ArrayChoice& choice) {
  if (IsZip(file.view())) return FromNpz(file, choice);
  const auto gunzip = [&](int64_t limit) { return Gunzip(file.view(), limit); };
  ASSIGN_OR_RETURN(const Bytes content,
                   IsGzip(file.view()) ? Unpack(file.size(), gunzip, choice) : file);
  const std::string_view bytes = content.view();
  const bool safetensors = IsSafetensors(bytes) && !IsIdx(bytes);
  const bool known = safetensors || HasHeader(bytes);
  absl::StatusOr<Tensor> array =
      safetensors ? FromSafetensors(content, choice) : ParseWithHeader(content);
  // CIFAR-10 has no signature, and a dark first image may look like another format's.
  if (!array.ok() && MayBeCifar(bytes)) {
    absl::StatusOr<Tensor> cifar = ParseCifar(bytes, choice.targets);
    if (cifar.ok() || (!known && choice.encoding.empty())) return cifar;
  }
  return !known && MayBeTable(bytes, choice) ? ParseTable(bytes, choice) : array;
}

}  // namespace

absl::StatusOr<Tensor> ParseArray(const Bytes& file, const ArrayChoice& choice) {
  absl::StatusOr<Tensor> array = ParseOwnFormat(file, choice);
  if (!array.ok()) RETURN_IF_ERROR(RefuseForeignFile(file.view()));
  return array;
}

absl::StatusOr<ArrayFile> OpenArray(const Path& path, const ArrayChoice& choice) {
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(path));
  ASSIGN_OR_RETURN(const Bytes content, file.Content());
  ASSIGN_OR_RETURN(Tensor array, Within(path.string(), ParseArray(content, choice)));
  return ArrayFile{file, std::move(array)};
}

}  // namespace samesum
