#include "formats/array_file.h"

#include <algorithm>
#include <cstring>

#include "base/machine.h"
#include "formats/gzip.h"
#include "formats/idx.h"
#include "formats/npy.h"
#include "formats/safetensors.h"

namespace samesum {
namespace {

absl::StatusOr<ArrayHeader> ParseHeader(std::string_view bytes) {
  if (IsNpy(bytes)) return ParseNpyHeader(bytes);
  if (IsIdx(bytes)) return ParseIdxHeader(bytes);
  if (bytes.empty()) return Invalid("the file is empty");
  return Invalid("the file is not .npy, IDX or safetensors; it starts with %s",
                 Quoted(bytes.substr(0, 16)));
}

absl::Status WrongSize(const ArrayHeader& header, int64_t wanted, const std::string& present) {
  return Invalid("the header promises %s %s, which is %d bytes, but %s",
                 v1::DType_Name(header.dtype), ShapeText(header.shape), wanted, present);
}

// Unpacks no more than the header promises, and nothing if that cannot be true.
absl::StatusOr<Bytes> Unpack(const Bytes& file) {
  ASSIGN_OR_RETURN(const std::string start, Gunzip(file.view(), kMaxArrayHeader));
  ASSIGN_OR_RETURN(const ArrayHeader header, ParseHeader(start));
  ASSIGN_OR_RETURN(const int64_t size, ByteSize(header.dtype, header.shape));
  if (size / kBestCompression > file.size()) {
    return WrongSize(header, size, "the gzip file is too small to hold that");
  }
  RETURN_IF_ERROR(CheckFitsInMemory(static_cast<double>(size), "unpacking the file"));
  ASSIGN_OR_RETURN(std::string content, Gunzip(file.view(), header.size + size + 1));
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

absl::StatusOr<Tensor> OnlyTensor(const Bytes& file) {
  ASSIGN_OR_RETURN(const Safetensors content, ParseSafetensors(file));
  if (content.tensors.size() != 1) {
    return Invalid("the file holds %d tensors, where one is needed", content.tensors.size());
  }
  return content.tensors.begin()->second;
}

}  // namespace

absl::StatusOr<Tensor> ParseArray(const Bytes& file) {
  if (IsSafetensors(file.view()) && !IsIdx(file.view())) return OnlyTensor(file);
  ASSIGN_OR_RETURN(const Bytes content, IsGzip(file.view()) ? Unpack(file) : file);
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

absl::StatusOr<ArrayFile> OpenArray(const Path& path) {
  ASSIGN_OR_RETURN(const UserFile file, UserFile::Open(path));
  ASSIGN_OR_RETURN(const Bytes content, file.Content());
  ASSIGN_OR_RETURN(Tensor array, Within(path.string(), ParseArray(content)));
  return ArrayFile{file, std::move(array)};
}

}  // namespace samesum
