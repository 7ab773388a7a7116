#include "formats/user_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "formats/truncation_guard.h"

namespace samesum {

absl::StatusOr<UserFile> UserFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(Descriptor descriptor, OpenFile(path, O_RDONLY));
  struct stat info {};
  if (fstat(descriptor.get(), &info) != 0) return SystemError(errno, path.string());
  UserFile file;
  file.path_ = path;
  file.file_ = std::make_shared<const Descriptor>(std::move(descriptor));
  file.size_ = info.st_size;
  file.modified_ = info.st_mtim;
  return file;
}

absl::StatusOr<Bytes> UserFile::Content() const {
  if (size_ > kLargestCopy) {
    ASSIGN_OR_RETURN(Bytes mapped, MapFile(*file_, path_));
    return mapped.size() > 0 ? GuardAgainstTruncation(std::move(mapped)) : mapped;
  }
  ASSIGN_OR_RETURN(std::string content, Read(0, size_));
  return Bytes::Own(std::move(content));
}

absl::Status UserFile::CheckContentIsIntact() const {
  struct stat info {};
  if (size_ <= kLargestCopy ||
      (fstat(file_->get(), &info) == 0 && info.st_size == size_ &&
       info.st_mtim.tv_sec == modified_.tv_sec && info.st_mtim.tv_nsec == modified_.tv_nsec)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(path_.string() + ": the file changed while it was in use");
}

absl::StatusOr<std::string> UserFile::Read(int64_t at, int64_t size) const {
  std::string bytes(size, '\0');
  int64_t filled = 0;
  while (filled < size) {
    const ssize_t count = pread(file_->get(), &bytes[filled], size - filled, at + filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return SystemError(errno, path_.string());
    filled += std::max<ssize_t>(count, 0);
  }
  bytes.resize(filled);
  return bytes;
}

}  // namespace samesum
