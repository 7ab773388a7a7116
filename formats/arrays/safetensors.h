#ifndef SAMESUM_FORMATS_ARRAYS_SAFETENSORS_H_
#define SAMESUM_FORMATS_ARRAYS_SAFETENSORS_H_

#include <map>
#include <string>
#include <vector>

#include "formats/file.h"
#include "formats/tensor.h"

namespace samesum {

struct Safetensors {
  Tensors tensors;
  std::map<std::string, std::string> metadata;
};

// The header's length has 8 bytes, of which the upper half is zero. Then comes a JSON object.
inline bool IsSafetensors(std::string_view bytes) {
  return bytes.size() > 8 && bytes.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

// The tensors share `file`'s bytes, unless it is gzipped.
absl::StatusOr<Safetensors> ParseSafetensors(const Bytes& file);

// For those who need only some: a tensor that cannot be read, such as one of float8, has its error
// in its place.
using TensorsOrErrors = std::map<std::string, absl::StatusOr<Tensor>>;
absl::StatusOr<TensorsOrErrors> ParseEachTensor(const Bytes& file);

// ParseSafetensors, and errors name the path.
absl::StatusOr<Safetensors> ReadSafetensors(const Path& path);

// The file, in pieces that share the tensors' bytes. Equal content gives equal bytes.
std::vector<Bytes> SerializeSafetensors(const Safetensors& content);

// Only its first piece, for which a tensor needs no bytes. Those of one type follow it by name.
Bytes SafetensorsHeader(const Safetensors& content);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_SAFETENSORS_H_
