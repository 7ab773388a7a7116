#ifndef SAMESUM_FORMATS_IO_USER_FILE_H_
#define SAMESUM_FORMATS_IO_USER_FILE_H_

#include <memory>

#include "formats/file.h"

namespace samesum {

// A file that its owner may rewrite or remove while we use it. A small one is copied to memory,
// which makes it safe. A large one is mapped, so whoever has read from it must then ask whether it
// has changed. A write through another mapping need not move the file's time, so the answer comes
// from digests of its blocks.
class UserFile {
 public:
  static constexpr int64_t kLargestCopy = 64 << 20;

  static absl::StatusOr<UserFile> Open(const Path& path);

  const Path& path() const { return path_; }
  int64_t size() const { return size_; }

  // This object, and later copies of it, then keep the mapping. Not thread-safe.
  absl::StatusOr<Bytes> Content() const;

  // Whether `part` lies in the mapping, and so can change.
  bool Maps(std::string_view part) const;
  // Fails if it does, and is no longer what Content found. It reads little more than `part`.
  absl::Status CheckPartIsIntact(std::string_view part) const;
  // The same for all of the content.
  absl::Status CheckContentIsIntact() const;

  // Up to `size` bytes from `at` on, as they are now. Never maps.
  absl::StatusOr<std::string> Read(int64_t at, int64_t size) const;

 private:
  struct Mapping;

  UserFile() = default;
  absl::Status Changed() const;

  Path path_;
  std::shared_ptr<const Descriptor> file_;
  int64_t size_ = 0;
  mutable std::shared_ptr<const Mapping> mapping_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_IO_USER_FILE_H_
