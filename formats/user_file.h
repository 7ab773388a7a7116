#ifndef SAMESUM_FORMATS_USER_FILE_H_
#define SAMESUM_FORMATS_USER_FILE_H_

#include <memory>

#include "formats/file.h"

namespace samesum {

// A file that its owner may rewrite or remove while we use it. A small one is copied to memory,
// which makes it safe. A large one is mapped, so whoever reads it must ask whether it has changed.
class UserFile {
 public:
  static constexpr int64_t kLargestCopy = 64 << 20;

  static absl::StatusOr<UserFile> Open(const Path& path);

  const Path& path() const { return path_; }
  int64_t size() const { return size_; }

  absl::StatusOr<Bytes> Content() const;

  // Fails if bytes from Content may no longer be what they were.
  absl::Status CheckContentIsIntact() const;

  // Up to `size` bytes from `at` on, as they are now. Never maps.
  absl::StatusOr<std::string> Read(int64_t at, int64_t size) const;

 private:
  UserFile() = default;

  Path path_;
  std::shared_ptr<const Descriptor> file_;
  int64_t size_ = 0;
  timespec modified_{};
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_USER_FILE_H_
