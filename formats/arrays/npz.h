// NumPy's .npz: a zip archive of .npy files.

#ifndef SAMESUM_FORMATS_ARRAYS_NPZ_H_
#define SAMESUM_FORMATS_ARRAYS_NPZ_H_

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "formats/bytes.h"
#include "formats/tensor.h"

struct zip;

namespace samesum {

inline bool IsZip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

class Npz {
 public:
  // `bytes` must outlive the result.
  static absl::StatusOr<Npz> Open(std::string_view bytes);

  // Without ".npy".
  const std::vector<std::string>& names() const { return names_; }
  // The content of a member, up to `limit` bytes. A shorter result has passed its checksum.
  absl::StatusOr<std::string> Read(size_t member, int64_t limit) const;

 private:
  std::shared_ptr<zip> archive_;
  std::vector<std::string> names_;
};

// Without compression. Equal tensors give equal bytes.
absl::StatusOr<Bytes> SerializeNpz(const Tensors& tensors);

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAYS_NPZ_H_
