#include "formats/io/spool.h"

#include <fcntl.h>

#include <algorithm>

namespace samesum {

Spool::Spool(const std::optional<Path>& folder, int64_t expected) {
  // Nobody is trusted with more before the bytes have come.
  constexpr int64_t kMostReserved = 64 << 20;
  if (folder) {
    folder_ = *folder;
    file_ = Descriptor(open(folder->c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  }
  if (!file_.valid()) rest_.reserve(std::min(expected, kMostReserved));
}

void Spool::Append(std::string_view bytes) {
  if (file_.valid() && rest_.empty() && WriteAll(file_, bytes, folder_).ok()) {
    in_file_ += std::ssize(bytes);
  } else {
    rest_ += bytes;
  }
}

absl::StatusOr<Bytes> Spool::Finish() && {
  if (in_file_ > 0) {
    ASSIGN_OR_RETURN(Bytes mapped, MapFile(file_, folder_));
    if (rest_.empty()) return mapped;
    rest_.insert(0, mapped.view().substr(0, in_file_));
  }
  return Bytes::Own(std::move(rest_));
}

}  // namespace samesum
